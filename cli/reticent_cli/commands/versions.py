"""`reticent model sign-off`, `withdraw` and `alias`: decisions about a model, served or local."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from reticent.errors import InputError, PolicyError
from reticent.monitoring.actions import ActionLog, local_user
from reticent.release.run_folder import RunFolder
from reticent.settings.base import LOCAL
from reticent.site.local_policy import default_state
from reticent_cli.flags import release
from reticent_cli.flags import site as flag
from reticent_cli.terminal import AsJson, plain, say

app = typer.Typer()


@app.command("sign-off")
def sign_off(
    run: flag.Run,
    digest: flag.Digest = None,
    config: flag.OptionalConfig = None,
    credential: flag.Certificate = None,
    as_json: AsJson = False,
) -> None:
    """Allow this site's pass to be sent, once you have read the report."""
    from reticent.site import local_release

    if served := flag.served_run(run, config, credential):
        officer, job = served
        model, then = officer.sign_off(job, digest), "It is released once every site has signed off."
    else:
        model, then = (
            local_release.sign_off(Path(run), digest, ActionLog(default_state())).model_digest,
            f"Model: {Path(run, 'model')}",
        )
    print(json.dumps({"model_digest": model}) if as_json else plain(f"Signed off {model}. {then}"))


@app.command()
def withdraw(
    run: flag.Run,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="The other contributors get it. Name no person.")
    ],
    config: flag.OptionalConfig = None,
    credential: flag.Certificate = None,
    as_json: AsJson = False,
) -> None:
    """Take a release out of service for good, here and at the other contributors."""
    from reticent.release import withdrawal
    from reticent.release.aliases import aliases_of
    from reticent.release.evidence import claimed_release
    from reticent.release.lineage import descendants
    from reticent.report.model import Withdrawal

    if served := flag.served_run(run, config, credential):
        officer, job = served
        officer.withdraw(job, reason)
        folder = officer.stores.runs / job
        with suppress(PolicyError):  # the silo's certificate has lapsed
            flag.witness_of(officer).try_confirm()
        if not officer.stores.is_running():
            say("warning: the silo is not running; it tells the other contributors when it starts")
    else:
        folder, reason = RunFolder.resolve(run).path, withdrawal.check_reason(reason)
        job, _ = claimed_release(folder)
        ActionLog(default_state()).record(local_user(), "withdrew", job=job, reason=reason)
        withdrawal.withdraw(folder, Withdrawal(institution=LOCAL, time=datetime.now(UTC), reason=reason))
        say(
            "warning: only this folder is withdrawn. If it is a copy of a silo's release, give the job's id "
            "at the silo; if it was published, run `reticent expert withdraw`"
        )
    result = {
        "job": job,
        "aliases": aliases_of(folder),
        "descendants": list(map(str, descendants(folder, job))),
    }
    for name in result["aliases"]:
        say(f"warning: the alias {name} now answers nobody; move it with `reticent model alias`")
    for one in result["descendants"]:
        say(f"warning: {one} goes on from this release, and is still in service; it is flagged")
    print(json.dumps(result) if as_json else f"Withdrew {job}. Copies that were exported are not reached.")


@app.command()
def alias(
    name: str,
    run: flag.Run,
    config: flag.OptionalConfig = None,
    credential: flag.Certificate = None,
    pki: release.Pki = None,
    recorded_roots: release.RecordedRoots = False,
    allow_unenforced: release.AllowUnenforced = False,
    as_json: AsJson = False,
) -> None:
    """Have a name answer with this release from now on: promote it, or roll back to it."""
    from reticent.release.aliases import check_alias, set_alias
    from reticent.release.loading import open_for_user

    if served := flag.served_run(run, config, credential):
        if recorded_roots:
            raise InputError("a silo checks its runs against its pinned roots; leave out --recorded-roots")
        officer, job = served
        before = officer.alias(name, job)
    else:
        opened = open_for_user(run, pki, recorded_roots, allow_unenforced)
        check_alias(name, opened)
        ActionLog(default_state()).record(local_user(), "moved an alias", alias=name, job=opened.job)
        job, before = opened.job, set_alias(name, opened)
    result = {"alias": name, "job": job, "previous": before and str(before)}
    print(
        json.dumps(result)
        if as_json
        else plain(f"{name} is now {job}." + f" It was {before}." * bool(before))
    )
