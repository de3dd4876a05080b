"""A report in words, for the terminal and the page."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from reticent.audit.advice import urgency
from reticent.audit.attacks import METRICS as ATTACK_METRICS
from reticent.audit.gate import metrics_under
from reticent.audit.result import Audit, Figure
from reticent.evaluation.result import OVERFLOW, Utility
from reticent.privacy.mechanism import composed
from reticent.report.model import Ancestor, DataReport, PeerAudit, PrivacyReport, Report
from reticent.settings.base import LOCAL
from reticent.settings.job import Privacy

FIGURES = {"membership_auc": "membership AUC", "exposure_bits": "exposure", "extraction_rate": "extraction"}
METRICS = {
    "perplexity": "perplexity",
    "accuracy": "accuracy",
    "exact_match": "exact match",
    "rouge_l": "ROUGE-L",
}

_HELD = {
    "floor": "The model is less useful than the site policy's `floor` allows at {}.",
    "sign_off": "It has not been signed off at {}.",
}
_NEVER_TESTED = (
    "whether the model's answers are true, fair or safe for any use",
    "whether a fellow member poisoned the model",
)


def site(name: str) -> str:
    return "this site" if name == LOCAL else name


def summary(report: Report) -> str:
    lines = [f"{report.verdict.capitalize()}. {reason(report)}"]
    lines += usefulness(report.utility) + lineage_warnings(report)
    for name, silo in report.silos.items():
        audit = silo.audit
        line = f"  {site(name)}: {audit.verdict}{'' if audit.enforced else ' (not enforced)'}"
        lines.append(f"{line}; {figures(audit)}" if isinstance(audit, Audit) else line)
        lines += [f"    {line}" for line in silo.under_floor]
        lines += [f"    {line}" for line in (preparation(silo.data) if silo.data else ())]
        if silo.privacy:
            bound = audit.epsilon if isinstance(audit, Audit) else None
            found = f"; the audit's lower bound on ε is {bound.lower_bound:.2f}" if bound else ""
            lines.append(f"    {guarantee(silo.privacy)}{found}")
        if isinstance(audit, Audit):
            lines += [f"    warning: {warning}" for warning in audit.warnings]
        if silo.earlier_withheld:
            lines.append(f"    earlier jobs on the same data that were withheld: {silo.earlier_withheld}")
    lines += [f"  {name}: declined; {why}" for name, why in report.declined.items()]
    lines += stopped_by(report)[:1]
    if report.verdict != "released":
        audits = sorted(own_audits(report).items(), key=lambda one: urgency(one[1]), reverse=True)
        findings = [f"At {site(name)}: {audit.findings[0]}" for name, audit in audits if audit.findings]
        lines += findings[:1] + advice(report)
    return "\n".join(lines)


def audit_summary(audit: Audit) -> str:
    """Of an audit that stands alone."""
    lines = [f"{audit.verdict.capitalize()}: {figures(audit)}.", *audit.findings, *audit.advice]
    lines += [f"Left out, since {why}: {', '.join(parts)}." for why, parts in inapplicable(audit).items()]
    return "\n".join(lines)


def reason(report: Report) -> str:
    """Why the run has its verdict."""
    early = (
        f" It is the model of round {report.released_round} of {report.job.get('rounds')}, the latest that "
        "every institution passed."
    )
    if report.verdict == "released":
        passed = "The model passed the privacy audit of every institution that trained it."
        return passed + (early if report.released_round else "")
    audits = {name: silo.audit for name, silo in report.silos.items()}
    contributors = {name for done in report.rounds for name in done.silos}
    groups = {
        "found leakage at": [name for name, audit in audits.items() if audit.verdict == "fail"],
        "was inconclusive at": [name for name, audit in audits.items() if audit.verdict == "inconclusive"],
        "is missing for": sorted(contributors - audits.keys()),
    }
    causes = " and ".join(f"{what} {', '.join(map(site, names))}" for what, names in groups.items() if names)
    held = [
        sentence.format(", ".join(map(site, names)))
        for why, sentence in _HELD.items()
        if (names := [name for name, silo in report.silos.items() if silo.held == why])
    ]
    if held:
        return " ".join([f"The privacy audit {causes}."] * bool(causes) + held)
    sentence = f"The privacy audit {causes}." if causes else "Not every contributor gave a valid signed pass."
    if report.verdict == "unenforced":
        return f"{sentence} The model was kept only because site policy waives the audit."
    return sentence


def usefulness(utility: Utility | None) -> list[str]:
    if utility is None:
        return []
    lines = [
        f"Held-out {METRICS[name]}: {written(name, base)} before, {written(name, tuned)} after."
        for name, (base, tuned) in utility.scores().items()
    ]
    if utility.auc is not None and utility.balanced_accuracy is not None:
        lines.append(
            f"Its AUC is {utility.auc:.3f}, and its balanced accuracy {utility.balanced_accuracy:.1%}."
        )
    if metrics := " or ".join(map(METRICS.__getitem__, utility.not_improved())):
        lines.append(f"Training did not improve its {metrics}, so it may be of no use.")
    return lines


def lineage_warnings(report: Report) -> list[str]:
    """What the releases that this one goes on from take away from its own guarantee."""
    lines = [
        f"It goes on from {one.name} ({one.job}), which did not pass an audit that a site waived."
        for one in report.lineage
        if one.verdict == "unenforced"
    ]
    if report.lineage and report.job.get("privacy"):
        lines.append(line_guarantee(report.lineage, report.settings().privacy))
    return lines


def line_guarantee(lineage: Sequence[Ancestor], own: Privacy | None) -> str:
    if lacking := [f"{one.name} ({one.job})" for one in lineage if one.privacy is None]:
        return (
            f"It goes on from {', '.join(lacking)}, trained without differential privacy, so no ε covers the "
            "records of that training."
        )
    if (total := composed([*(one.privacy for one in lineage), own])) is None:
        return "No one ε covers it together with the releases that it goes on from."
    return (
        f"With the releases that it goes on from, ε is at most {total.epsilon:g} and δ at most "
        f"{total.delta:g} for each {total.unit}."
    )


def not_tested(report: Report) -> list[str]:
    """What this report says nothing about, or not about every site."""
    lines = []
    for name, audit in own_audits(report).items():
        skipped = {**audit.not_applicable, **audit.left_out}
        optional = {"prompt_leakage": audit.prompts, "verbatim_extraction": audit.verbatim}
        skipped = {
            part: "the site policy does not ask for it" for part, ran in optional.items() if ran is None
        } | skipped
        lines += [f"at {site(name)}, {', '.join(parts)}: {why}" for why, parts in _by_reason(skipped).items()]
    if report.utility is None:
        lines.append("how useful the model is, which needs held-out records")
    return [*lines, *_NEVER_TESTED]


def limits(audit: Audit | PeerAudit) -> str:
    if audit.limits is None:
        return "not stated"
    given = {name: value for name, value in dict(audit.limits).items() if value is not None}
    return ", ".join(
        f"{FIGURES.get(name, name.replace('_', ' '))} {number(name, value)}" for name, value in given.items()
    )


def own_audits(report: Report) -> dict[str, Audit]:
    """The audits that this report holds in full."""
    return {name: silo.audit for name, silo in report.silos.items() if isinstance(silo.audit, Audit)}


def advice(report: Report) -> list[str]:
    """One step for the whole job, from the site where it is most needed."""
    audits = (audit for audit in own_audits(report).values() if audit.advice)
    return [remedy for audit in sorted(audits, key=urgency)[-1:] for remedy in audit.advice]


def stopped_by(report: Report) -> list[str]:
    """What kept the rounds after the released one from passing, as far as this report knows."""
    later = [
        (name, one)
        for name, silo in report.silos.items()
        for one in silo.history
        if report.released_round and one.round > report.released_round and one.findings
    ]
    later.sort(key=lambda pair: -pair[1].people.exposed)
    return [f"Round {one.round} did not pass at {site(name)}. {one.findings[0]}" for name, one in later]


def counted(number: float, noun: str, plural: str = "") -> str:
    return f"{number:,.10g} {noun if number == 1 else plural or noun + 's'}"


def identifier_counts(kinds: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{kind.replace('_', ' ')} {count:,}" for kind, count in kinds)


def preparation(data: DataReport) -> list[str]:
    """What was found in the records, and what was done about it."""
    lines = []
    if data.words and data.masked_words:
        share = data.masked_words / data.words
        lines.append(f"repeated text left out of the loss: {data.masked_words:,} words, or {share:.1%}")
    if data.identifiers is not None:
        kinds = identifier_counts(data.identifiers.items())
        done = "replaced" if data.deidentified else "found, and not replaced" if kinds else "found"
        lines.append(f"identifiers {done}: {kinds or 'none'}")
    return lines


def applies(audit: Audit, name: str) -> bool:
    return any(part not in audit.not_applicable for part in metrics_under(name))


def inapplicable(audit: Audit) -> dict[str, list[str]]:
    """For each reason, the figures that it rules out."""
    return _by_reason(audit.not_applicable)


def _by_reason(skipped: Mapping[str, str]) -> dict[str, list[str]]:
    reasons: dict[str, list[str]] = {}
    for part, why in skipped.items():
        reasons.setdefault(why, []).append(ATTACK_METRICS[part].label)
    return reasons


def figures(audit: Audit) -> str:
    def stated(name: str) -> str:
        figure: Figure | None = getattr(audit, name)
        if figure is None:
            return "not measured" if applies(audit, name) else "does not apply"
        return f"{number(name, figure.value)} (at most {number(name, figure.high)})"

    people = [f"people exposed {audit.people.exposed} of {audit.people.probed}"] * bool(audit.people.probed)
    return ", ".join([*(f"{label} {stated(name)}" for name, label in FIGURES.items()), *people])


def guarantee(privacy: PrivacyReport) -> str:
    return f"differential privacy: ε = {privacy.epsilon:.2f}, δ = {privacy.delta:g}, for each {privacy.unit}"


def style_of(name: str) -> str:
    """Of the figure that has the limit `name`."""
    return "{:.1%}" if name.endswith("rate") else "{:.3f}" if name.endswith("auc") else "{:.2f}"


def number(name: str, value: float) -> str:
    return style_of(name).format(value)


def score(utility: Utility, value: float) -> str:
    return written(utility.metric, value)


def written(metric: str, value: float) -> str:
    if value == OVERFLOW:
        return "too large to measure"
    if metric != "perplexity":
        return f"{value:.1%}"
    return f"{value:,.1f}" if value < 1e6 else f"{value:.1e}"


def when(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
