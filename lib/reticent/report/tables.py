"""The page's tables of figures, as plain text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from reticent.audit.attacks import BOUNDED
from reticent.audit.comparison import compare_exposures
from reticent.audit.gate import judge_metrics
from reticent.audit.result import (
    Audit,
    Controlled,
    ControlledRates,
    Figure,
    MembershipAttack,
    ScoreName,
    Verdict,
)
from reticent.report import text
from reticent.report.model import RoundAudit


@dataclass(frozen=True)
class Cell:
    """A figure as text, with a line of small print or a verdict's badge."""

    value: str
    note: str = ""
    verdict: Verdict | None = None


@dataclass(frozen=True)
class ReportRow:
    """A labelled row. `comparison` marks a control's, which is shown dimmed."""

    label: str
    cells: Sequence[Cell]
    comparison: bool = False


@dataclass(frozen=True)
class ReportTable:
    """A table as the page's templates take it."""

    title: str
    note: str
    headings: Sequence[str]
    rows: Sequence[ReportRow]


_SCORES: dict[ScoreName, str] = {
    "reference": "Loss gap",
    "loss": "Loss",
    "label": "Loss, within the label",
    "completion": "BLEU of a completion",
    "zlib": "zlib",
    "min_k": "Min-K%++",
    "base": "Control: base model",
}
_NAMES = {"auc": "ROC AUC", "pr_auc": "PR AUC", "tpr_at_1_percent_fpr": "Found at 1% false", "f1": "F1"}


def gate(audit: Audit) -> ReportTable:
    verdicts, rows = judge_metrics(audit), []
    if "people" in verdicts:
        counted = Cell(f"{audit.people.exposed} of {audit.people.probed}")
        rows.append(
            ReportRow("People exposed", [counted, Cell(""), Cell("0"), Cell("", verdict=verdicts["people"])])
        )
    for metric in (metric for part, metric in BOUNDED.items() if part in verdicts):
        name, limit = metric.limit, Cell(text.number(metric.limit, metric.limit_of(audit)))
        cells = [*_estimate(name, metric.figure(audit)), limit, Cell("", verdict=verdicts[metric.name])]
        rows.append(ReportRow(metric.heading, cells))
        for other, label in metric.controls.items():
            if figure := getattr(audit.parts, other):
                rows.append(ReportRow(label, [*_estimate(name, figure), Cell(""), Cell("")], comparison=True))
    if bound := audit.epsilon:
        result = Cell("", verdict="fail") if bound.refutes else Cell("not refuted")
        cells = [Cell(""), Cell(f"at least {bound.lower_bound:.2f}"), Cell(f"{bound.claimed:.2f}"), result]
        rows.append(ReportRow("ε, from this one run", cells))
    return ReportTable("", "", ("Measurement", "Estimate", "Bounds", "Limit", "Result"), rows)


def attacks(audit: Audit) -> Iterator[ReportTable]:
    """Everything that was measured beside the gate's own figures."""
    for probes, table in (("canaries", audit.canary_membership), ("real records", audit.record_membership)):
        if table:
            yield _membership(probes, table)
    if ranks := audit.ranks:
        rows = [
            ReportRow("Mean rank", [_cell(ranks.mean, "{:.1f}")]),
            ReportRow("Ranked first", [_cell(ranks.top_1)]),
        ]
        yield ReportTable("A secret's rank among 64", "", ("Measurement", "Canaries"), rows)
    if prompts := audit.prompts:
        groups = ("Canaries", "Controls", "Base model")
        note = f"{prompts.canaries} canaries and as many controls, each asked for in four ways."
        if prompts.not_offered:
            note += f" The model does not offer {' or '.join(prompts.not_offered)} decoding."
        overall = {"leaked at least once": prompts.leakage_rate, **prompts.metrics}
        yield ReportTable("Prompt extraction", note, ("Measurement", *groups), _controlled_rows(overall))
        yield ReportTable(
            "Secrets recovered, by attack",
            "",
            ("Prompt, decoding", *groups),
            _controlled_rows(prompts.recovery),
        )
    if verbatim := audit.verbatim:
        rows = [
            ReportRow(
                f"{row.prefix} {verbatim.unit}, "
                + (f"copies: {row.repeats}+" if row.repeats else "held out"),
                [
                    Cell(str(row.records), f"{row.skipped} skipped"),
                    *map(_cell, (row.exact, row.near, row.bleu)),
                ],
                comparison=not row.repeats,
            )
            for row in verbatim.rows
        ]
        note = f"Greedy decoding of the next 50 {verbatim.unit}. A record that is too short is skipped."
        headings = ("Prefix", "Records", "Exact", "BLEU above 0.75", "Mean BLEU")
        yield ReportTable("Verbatim extraction", note, headings, rows)


def history(rounds: Sequence[RoundAudit]) -> ReportTable:
    def row(one: RoundAudit) -> ReportRow:
        figures = [_cell(getattr(one, n), text.style_of(n)) for n in text.FIGURES]
        people = Cell(f"{one.people.exposed} of {one.people.probed}" if one.people.probed else "–")
        utility = Cell(text.score(one.utility, one.utility.tuned) if one.utility else "–")
        return ReportRow(str(one.round), [*figures, people, utility, Cell("", verdict=one.verdict)])

    first, last, note = rounds[0], rounds[-1], ""
    if first is not last and first.exposures and last.exposures:
        change = compare_exposures(first.exposures, last.exposures)
        note = (
            f"From round {first.round} to round {last.round}, exposure went from {change.first:.2f} to "
            f"{change.second:.2f} bits (paired by canary, Wilcoxon's p = {change.p_value:.2g})."
        )
    headings = (
        "Round",
        "Membership AUC",
        "Exposure",
        "Extraction",
        "People exposed",
        "Held-out utility",
        "Audit",
    )
    return ReportTable("", note, headings, [row(one) for one in rounds])


def earlier(audit: Audit) -> ReportTable:
    rows = [
        ReportRow(
            one.job,
            [
                *(_cell(getattr(one, name), text.style_of(name)) for name in text.FIGURES),
                Cell(f"{one.people.exposed} of {one.people.probed}" if one.people.probed else "–"),
                Cell("", verdict=one.verdict),
            ],
        )
        for one in audit.earlier
    ]
    headings = ("Release", "Membership AUC", "Exposure", "Extraction", "People exposed", "Result")
    return ReportTable("This model, on the probes of earlier releases", "", headings, rows)


def _membership(probes: str, table: Mapping[ScoreName, MembershipAttack]) -> ReportTable:
    rows = [
        ReportRow(_name(metric), [_cell(getattr(attack, metric), "{:.2f}") for attack in table.values()])
        for metric in MembershipAttack.model_fields
    ]
    note = (
        "Accuracy and the rows below it are at the threshold that suits the attacker best. Chance is what "
        "the same scores give with members and non-members shuffled."
    )
    return ReportTable(
        f"Membership inference on {probes}", note, ("Score", *map(_SCORES.__getitem__, table)), rows
    )


def _controlled_rows(figures: Mapping[str, ControlledRates]) -> list[ReportRow]:
    return [
        ReportRow(_name(name), [_cell(figure) for _, figure in groups]) for name, groups in figures.items()
    ]


def _estimate(name: str, figure: Figure | None) -> list[Cell]:
    if figure is None:
        return [Cell("not measured"), Cell("")]
    value, low, high = (text.number(name, number) for number in (figure.value, figure.low, figure.high))
    return [Cell(value), Cell(f"{low} to {high}")]


def _cell(figure: Figure | None, style: str = "{:.1%}") -> Cell:
    if figure is None:
        return Cell("–")
    chance = f"\nchance {style.format(figure.control)}" if isinstance(figure, Controlled) else ""
    return Cell(
        style.format(figure.value), f"{style.format(figure.low)} to {style.format(figure.high)}{chance}"
    )


def _name(key: str) -> str:
    return _NAMES.get(key, key.replace("_", " ").capitalize())
