"""An export's README.md. It may travel anywhere, so it holds only what every contributor knows."""

import json
import re
from contextlib import suppress
from pathlib import Path

from reticent.errors import ReticentError
from reticent.identity.statements import verdict_name
from reticent.models.manifest import Manifest
from reticent.release.evidence import Release
from reticent.release.lineage import withdrawn_ancestors
from reticent.report import read_report
from reticent.report.model import Ancestor
from reticent.report.text import line_guarantee
from reticent.settings.job import Job

_STANDING = {
    "released": "The auditor of every institution that contributed tried to get that institution's records "
    "out of this model, and signed a pass.",
    "unenforced": "**This model did not pass every audit.** A site waived its veto, for research. The model "
    "may give away the records that it was trained on.",
}
_ONE_RECORD = (
    " **ε covers one record, and not a person.** Someone with several records has a weaker guarantee."
)
_LIMITS = """\
## Limits

- An audit is evidence, not proof: it tried certain attacks, on a sample of the records and of the people.
- A contributor can withdraw a model. That does not reach this copy.
- Nothing here measures whether the model is accurate, fair or safe for any use.
- The base model's licence, and any terms on the training data, apply.
"""


def model_card(release: Release, manifest: Manifest | None, *, merged: bool) -> str:
    candidate, (job, lineage) = release.candidate, _reported(release.folder.parent)
    base = Path(candidate.base_model).name if candidate.base_model.startswith("/") else candidate.base_model
    facts = {
        "Task": manifest.recipe.task if manifest else job and job.task,
        "Method": manifest and manifest.recipe.method.kind,
        "Base model": base,
        "Its revision": candidate.base_revision,
        "Its weights": candidate.base_digest,
        "Its tokenizer": candidate.tokenizer_digest,
        "Job": release.job,
        "Audited files": candidate.model_digest,
    }
    verdicts = (
        f"| {name} | {verdict_name(verdict.finding)} | {'no' if verdict.waived else 'yes'} |"
        for name, verdict in sorted(release.verdicts.items())
    )
    files = (
        "These weights are merged from the signed files in `audited/model/`, rounded to the `dtype` in "
        "config.json, and are not signed themselves."
        if merged
        else "The signed files are in `model/`."
    )
    sections = [
        "\n".join(
            [
                "---",
                *[f"base_model: {json.dumps(base)}"] * bool(candidate.base_revision),
                "tags: [reticent]",
                "---",
            ]
        ),
        f"# {job.name if job else 'A model'}, trained with Reticent",
        "\n".join(
            ["| | |", "| --- | --- |", *(f"| {key} | {_code(fact)} |" for key, fact in facts.items() if fact)]
        ),
        "## Privacy",
        _STANDING[release.decision],
        "\n".join(["| Institution | Verdict | Enforced |", "| --- | --- | --- |", *verdicts]),
        _guarantee(job),
        *(_lineage(lineage, job, withdrawn_ancestors(release.folder.parent)) if job and lineage else ()),
        f"{files} Check them against the roots that you have pinned: `reticent model verify . --pki DIR`.",
        _LIMITS,
    ]
    return "\n\n".join(sections)


def _reported(run: Path) -> tuple[Job | None, list[Ancestor]]:
    with suppress(ReticentError, ValueError):
        report = read_report(run)
        return report.settings(), report.lineage
    return None, []


def _lineage(lineage: list[Ancestor], job: Job, withdrawn: list[str]) -> list[str]:
    def row(one: Ancestor) -> str:
        audits = ", ".join(f"{name}: {verdict}" for name, verdict in one.audits.items())
        terms = one.privacy
        privacy = (
            f"ε ≤ {terms.epsilon:g}, δ = {terms.delta:g}, for each {terms.unit}" if terms else "**none**"
        )
        standing = "**withdrawn**" if one.job in withdrawn else one.verdict
        return f"| {_code(one.name)} {_code(one.job)} | {standing} | {audits} | {privacy} |"

    heading = ["| Goes on from | Standing | Audits | Differential privacy |", "| --- | --- | --- | --- |"]
    return ["\n".join([*heading, *map(row, lineage)]), line_guarantee(lineage, job.privacy)]


def _guarantee(job: Job | None) -> str:
    if job is None:
        return "The run's report was not at hand, so no differential privacy is claimed."
    if (privacy := job.privacy) is None:
        return "It was trained without differential privacy."
    return (
        "By the run's report, which is not signed, it was trained with differential privacy for each "
        f"{privacy.unit}, at ε ≤ {privacy.epsilon:g} and δ = {privacy.delta:g} at each site. That covers "
        "this job alone, and not the decision to release it."
    ) + (_ONE_RECORD if privacy.unit == "record" else "")


def _code(text: object) -> str:
    return "`" + re.sub(r"[^A-Za-z0-9 ._/:@+-]", "?", str(text)) + "`"
