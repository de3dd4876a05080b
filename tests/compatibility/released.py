"""A test's own copy of what a release wrote. README.md lists what it holds."""

import json
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from reticent.identity import Credential
from reticent.simulation.ports import free_addresses
from reticent_cli.main import app
from sites import Site

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("releases/*/facts.json"))


def assert_keeps(new, old, where):
    """Keys may be added. Another processor rounds float32 sums differently, in about the sixth figure."""
    if isinstance(old, dict):
        assert isinstance(new, dict) and old.keys() <= new.keys(), where
        for key in old:
            assert_keeps(new[key], old[key], f"{where}: {key}")
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for place, pair in enumerate(zip(new, old, strict=True)):
            assert_keeps(*pair, f"{where}: {place}")
    else:
        assert new == (pytest.approx(old, rel=1e-4) if isinstance(old, float) else old), where


class Stores:
    """`root` is the working directory. `facts` is what the release said of these stores."""

    def __init__(self, root, release):
        self.root = root
        self.facts = json.loads((release / "facts.json").read_text())
        self.jobs = self.facts["jobs"]
        (self._aggregator,) = free_addresses(1)

    def run(self, command):
        done = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    def json(self, command):
        return json.loads(self.run(f"{command} --json"))

    def pki(self, name):
        return self.root / name / "pki"

    def credential(self, name, role):
        return Credential(self.pki(name), role)

    def site(self, name):
        """`host`, `a` or `b`, with the configs that the release used, moved to free ports."""
        site = Site(self, name, self._aggregator)
        (site.addresses["expert"],) = free_addresses(1)
        for service, address in site.addresses.items():
            site.configure(service, listen=address)
        for service in ("silo", "auditor"):
            site.configure(service, site="site.yaml")
        analyst = {"pki": "pki", "host": {"name": "host", "address": self._aggregator}}
        (site.folder / "analyst.yaml").write_text(json.dumps(analyst))
        return site
