"""An institution's real services on threads, with their configs in files for the commands."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from importlib import import_module

from typer.testing import CliRunner

from reticent.errors import UnavailableError
from reticent.settings.loader import load_settings
from reticent.simulation.ports import free_addresses
from reticent_cli.main import app


def eventually(ready):
    for _ in range(6000):
        with suppress(UnavailableError):
            if result := ready():
                return result
        time.sleep(0.05)
    raise AssertionError("it did not happen")


class Site:
    def __init__(self, members, name, aggregator="127.0.0.1:1"):
        self.members, self.name, self.folder = members, name, members.pki(name).parent
        at = self.addresses = dict(zip(("silo", "auditor", "retriever"), free_addresses(3), strict=True))
        at["aggregator"] = aggregator
        (self.folder / "site.json").write_text("{}")
        host = {"name": "host", "address": aggregator}
        self.configure("aggregator")
        self.configure("silo", site="site.json", host=host, auditor=at["auditor"])
        self.configure("auditor", site="site.json", silo=at["silo"])
        self.configure("retriever", index="index", method="bm25", reader=None, auditor=at["auditor"])

    def config(self, service):
        return self.folder / f"{service}.json"

    def configure(self, service, **settings):
        path = self.config(service)
        usual = {"pki": "pki", "state": service, "listen": self.addresses[service]}
        path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else usual) | settings))

    def run(self, command, service, *arguments):
        words = [command, service, *arguments, "--config", self.config(service)]
        done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    @contextmanager
    def serving(self, service):
        module, stop = import_module(f"reticent_{service}.service"), threading.Event()
        config, log = (
            load_settings(self.config(service), module.CONFIG),
            self.folder / service / "actions.jsonl",
        )

        def starts():
            return log.read_text().count('"started"') if log.exists() else 0

        before, thread = starts(), threading.Thread(target=module.run, args=(config, stop))
        thread.start()
        try:
            eventually(lambda: starts() > before or not thread.is_alive())
            assert thread.is_alive()
            yield
        finally:
            stop.set()
            thread.join()
