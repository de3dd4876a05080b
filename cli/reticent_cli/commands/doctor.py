"""`reticent doctor`: is this machine, or this site, ready?"""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from reticent.errors import InputError
from reticent_cli.terminal import AsJson, plain

app = typer.Typer()


@app.command()
def doctor(
    config: Annotated[
        Path | None, typer.Option(help="The silo's config; ./silo.yaml, if there is one, by default.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check this site, or only this machine, and say how to mend each fault. It changes nothing."""
    from reticent.site.doctor.examination import Examination

    if config is None and Path("silo.yaml").exists():
        config = Path("silo.yaml")
    examination = Examination(config)
    findings = examination.findings()
    failed, warned = (sum(one.status == status for one in findings) for status in ("failed", "warning"))
    if as_json:
        checks = [asdict(one) for one in findings]
        print(json.dumps({"ok": not failed, "config": config and str(config), "checks": checks}, indent=2))
    else:
        for one in findings:
            print(plain(f"{one.status:8} {one.check:13} {one.cause}"))
            if one.fix:
                print(plain(f"{'':22} fix: {one.fix}"))
        scope = "" if config else " Only this machine was checked; give --config silo.yaml for a site."
        print(f"{failed} failed, {warned} warning(s).{scope}")
    code = InputError.exit_code if failed else 0
    if not examination.is_finished:  # Python's own exit could wait for a library that hangs
        sys.stdout.flush()
        os._exit(code)
    raise typer.Exit(code)
