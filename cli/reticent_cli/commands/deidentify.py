"""`reticent data deidentify`: a copy of a file with surrogates in place of its identifiers."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reticent.errors import InputError
from reticent_cli.commands.runs import Site
from reticent_cli.flags import files as flag
from reticent_cli.terminal import AsJson, bars, plain, say

if TYPE_CHECKING:
    from reticent.identifiers.files import DeidentifySummary
    from reticent.settings.policy import Dataset, SitePolicy


@flag.reading("text", "subject", "pair", "prompt", "response", "messages", "identifiers")
def deidentify(
    flags: flag.Flags,
    file: Annotated[Path, typer.Argument(help="A table, a folder of text files, or hf:OWNER/NAME.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The copy to write: .csv or .jsonl.")],
    site: Site = None,
    dataset: Annotated[
        str | None, typer.Option(metavar="NAME", help="The policy's data set that says how to read the file.")
    ] = None,
    state: Annotated[
        Path | None, typer.Option("--state", help="Where the site's secret lasts from run to run.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a copy with made-up names, numbers and dates. No detector finds every identifier."""
    from reticent.identifiers.files import deidentify_file
    from reticent.release.decision import LOCAL
    from reticent.site.local_policy import dataset_from, default_state, site_policy
    from reticent.site.state import SiteState

    policy = site_policy(site)
    source = _with_entry(dataset_from(file, **flags), policy, dataset)
    key = SiteState(state or default_state(), LOCAL).holdout_key()
    with bars() as shown:
        summary = deidentify_file(source, out.expanduser(), policy.data, key, partial(shown.show, "data"))
    if summary.doubtful:
        say(
            f"warning: these columns may hold identifiers, and are not declared: "
            f"{', '.join(summary.doubtful)}. To replace every value in one, add it to --identifiers"
        )
    print(json.dumps({"out": str(out), **vars(summary)}, indent=2) if as_json else plain(_told(summary, out)))


def _with_entry(given: "Dataset", policy: "SitePolicy", name: str | None) -> "Dataset":
    """The flags, and otherwise the policy's data set of that name, or of that file, or its only one."""
    if name is None and not policy.datasets:
        return given
    entries = [entry for key, entry in policy.datasets.items() if name in (None, key)]
    if len(entries) > 1:
        entries = [entry for entry in entries if entry.path.resolve() == given.path.resolve()]
    if len(entries) != 1:
        raise InputError(
            "it is not clear which of the site policy's data sets this file is; give --dataset with one of: "
            f"{', '.join(policy.datasets) or '(it has none)'}"
        )
    return entries[0].model_copy(update={key: value for key, value in given if value is not None})


def _told(summary: "DeidentifySummary", out: Path) -> str:
    counts = ", ".join(f"{kind.replace('_', ' ')} {n:,}" for kind, n in summary.replaced.most_common())
    lines = {
        "Replaced": counts,
        "Subject column": summary.subject,
        "Declared columns": ", ".join(summary.declared),
        "Searched columns": ", ".join(summary.searched),
        "Left as they are": ", ".join(summary.unchanged),
    }
    listed = "".join(f"  {name + ':':<18} {value or 'none'}\n" for name, value in lines.items())
    return (
        f"Wrote {summary.rows:,} row(s) to {out}\n{listed}"
        "No detector finds every identifier: read a sample, and treat the copy as private."
    )
