"""A report in words, for the terminal and the page."""

from reticent.audit.advice import urgency
from reticent.audit.attacks import METRICS as ATTACK_METRICS
from reticent.audit.gate import metrics_under
from reticent.audit.result import Audit, Figure
from reticent.evaluation.result import OVERFLOW, Utility
from reticent.report.model import DataReport, PrivacyReport, Report

FIGURES = {"membership_auc": "membership AUC", "exposure_bits": "exposure", "extraction_rate": "extraction"}
METRICS = {"perplexity": "perplexity", "accuracy": "accuracy", "exact_match": "exact match"}


def summary(report: Report) -> str:
    lines = [f"{report.verdict.capitalize()}. {reason(report)}"]
    if utility := report.utility:
        base, tuned = score(utility, utility.base), score(utility, utility.tuned)
        lines.append(f"Held-out {METRICS[utility.metric]}: {base} before, {tuned} after.")
    for name, silo in report.silos.items():
        audit = silo.audit
        line = f"  {name}: {audit.verdict}{'' if audit.enforced else ' (not enforced)'}"
        lines.append(f"{line}; {figures(audit)}" if isinstance(audit, Audit) else line)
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
        findings = [f"At {name}: {audit.findings[0]}" for name, audit in audits if audit.findings]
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
    causes = " and ".join(f"{what} {', '.join(names)}" for what, names in groups.items() if names)
    sentence = f"The privacy audit {causes}." if causes else "Not every contributor gave a valid signed pass."
    if report.verdict == "unenforced":
        return f"{sentence} The model was kept only because site policy waives the audit."
    return sentence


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
    return [f"Round {one.round} did not pass at {name}. {one.findings[0]}" for name, one in later]


def preparation(data: DataReport) -> list[str]:
    """What was found in the records, and what was done about it."""
    lines = []
    if data.words and data.masked_words:
        share = data.masked_words / data.words
        lines.append(f"repeated text left out of the loss: {data.masked_words:,} words, or {share:.1%}")
    if data.identifiers is not None:
        kinds = ", ".join(f"{kind.replace('_', ' ')} {count:,}" for kind, count in data.identifiers.items())
        done = "replaced" if data.deidentified else "found, and not replaced" if kinds else "found"
        lines.append(f"identifiers {done}: {kinds or 'none'}")
    return lines


def applies(audit: Audit, name: str) -> bool:
    return any(part not in audit.not_applicable for part in metrics_under(name))


def inapplicable(audit: Audit) -> dict[str, list[str]]:
    """For each reason, the figures that it rules out."""
    reasons: dict[str, list[str]] = {}
    for part, why in audit.not_applicable.items():
        reasons.setdefault(why, []).append(ATTACK_METRICS[part].label)
    return reasons


def figures(audit: Audit) -> str:
    def written(name: str) -> str:
        figure: Figure | None = getattr(audit, name)
        if figure is None:
            return "not measured" if applies(audit, name) else "does not apply"
        return f"{number(name, figure.value)} (at most {number(name, figure.high)})"

    people = [f"people exposed {audit.people.exposed} of {audit.people.probed}"] * bool(audit.people.probed)
    return ", ".join([*(f"{label} {written(name)}" for name, label in FIGURES.items()), *people])


def guarantee(privacy: PrivacyReport) -> str:
    return f"differential privacy: ε = {privacy.epsilon:.2f}, δ = {privacy.delta:g}, for each {privacy.unit}"


def style_of(name: str) -> str:
    """Of the figure that has the limit `name`."""
    return "{:.1%}" if name.endswith("rate") else "{:.3f}" if name.endswith("auc") else "{:.2f}"


def number(name: str, value: float) -> str:
    return style_of(name).format(value)


def score(utility: Utility, value: float) -> str:
    if value == OVERFLOW:
        return "too large to measure"
    if utility.metric != "perplexity":
        return f"{value:.1%}"
    return f"{value:,.1f}" if value < 1e6 else f"{value:.1e}"
