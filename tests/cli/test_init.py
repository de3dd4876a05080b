"""What `reticent init` writes is what each service reads."""

import re
from importlib import import_module

from typer.testing import CliRunner

from reticent.identity import Credential, Role
from reticent.identity.pem import read_certificate
from reticent.identity.trust import fingerprint
from reticent.settings.loader import load_settings
from reticent.settings.policy import SitePolicy
from reticent.settings.service import SiloConfig
from reticent_cli.commands.init import app


def test_every_config_loads_and_members_two_ports_apart_share_no_port(tmp_path):
    members = (["host", "host"], ["institution", "a"], ["institution", "b", "--port", "7452"])
    addresses, services = [], set()
    for arguments in members:
        folder = tmp_path / arguments[1]
        CliRunner().invoke(app, [*arguments, "--out", str(folder)], catch_exceptions=False)
        for path in folder.glob("*.yaml"):
            if path.stem not in ("site", "analyst"):
                path.write_text(path.read_text().replace("\n#serving", "\nserving").replace("\n#  ", "\n  "))
                config = load_settings(path, import_module(f"reticent_{path.stem}.service").CONFIG)
                services.add(Credential(config.pki, Role(path.stem)).principal.role)
                addresses += [config.listen, config.metrics]
                addresses += [config.serving.https] if hasattr(config, "serving") else []
    assert services == {"aggregator", "silo", "auditor", "retriever", "expert"}
    assert len(set(addresses)) == len(addresses)


def test_init_shows_the_fingerprint_names_the_root_and_writes_the_defaults(tmp_path):
    done = CliRunner().invoke(app, ["institution", "a", "--out", str(tmp_path)], catch_exceptions=False)
    root = read_certificate(tmp_path / "a.crt")
    assert root == read_certificate(tmp_path / "pki/root.crt") and f"a  {fingerprint(root)}" in done.stdout
    site, silo = tmp_path / "site.yaml", tmp_path / "silo.yaml"
    assert load_settings(site, SitePolicy) == SitePolicy(models=(), peers=())
    assert load_settings(silo, SiloConfig).console is None
    for path in (site, silo):
        path.write_text(re.sub(r"^#(?=\w+: \S)", "", path.read_text(), flags=re.MULTILINE))
    assert load_settings(site, SitePolicy).floor.beats_base and load_settings(silo, SiloConfig).console
