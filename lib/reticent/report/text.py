"""A report in words, for the terminal and the page."""

from reticent.audit.result import Audit, Figure
from reticent.report.model import OVERFLOW, Report

NUMBER_STYLES = {"membership_auc": "{:.2f}", "exposure_bits": "{:.2f}", "extraction_rate": "{:.1%}"}


def summary(report: Report) -> str:
    lines = [f"{report.verdict.capitalize()}. {reason(report)}"]
    if report.utility:
        base, tuned = perplexity(report.utility.base), perplexity(report.utility.tuned)
        lines.append(f"Held-out perplexity: {base} before, {tuned} after.")
    for name, silo in report.silos.items():
        audit = silo.audit
        line = f"  {name}: {audit.verdict}{'' if audit.enforced else ' (not enforced)'}"
        if isinstance(audit, Audit):
            line += (
                f"; membership AUC {_figure(audit, 'membership_auc')}"
                f", exposure {_figure(audit, 'exposure_bits')}"
                f", extraction {_figure(audit, 'extraction_rate')}"
            )
        lines.append(line)
    lines += [f"  {name}: declined; {why}" for name, why in report.declined.items()]
    if report.verdict != "released":
        audits = own_audits(report)
        findings = [f"At {name}: {audit.findings[0]}" for name, audit in audits.items() if audit.findings]
        lines += findings[:1] + advice(report)[:2]
    return "\n".join(lines)


def reason(report: Report) -> str:
    """Why the run has its verdict."""
    if report.verdict == "released":
        return "The model passed the privacy audit of every institution that trained it."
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
    return list(dict.fromkeys(remedy for audit in own_audits(report).values() for remedy in audit.advice))


def perplexity(value: float) -> str:
    if value == OVERFLOW:
        return "too large to measure"
    return f"{value:,.1f}" if value < 1e6 else f"{value:.1e}"


def _figure(audit: Audit, name: str) -> str:
    figure: Figure | None = getattr(audit, name)
    if figure is None:
        return "not measured"
    style = NUMBER_STYLES[name]
    return f"{style.format(figure.value)} (at most {style.format(figure.high)})"
