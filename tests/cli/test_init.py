"""What `reticent init` writes is what each service reads."""

from importlib import import_module

from typer.testing import CliRunner

from reticent.identity import Credential, Role
from reticent.settings.loader import load_settings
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
