"""The page's plots, as inline SVG."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from reticent.audit.attack import judge
from reticent.audit.gate import metrics_under
from reticent.audit.result import Audit
from reticent.audit.stats.exposure import CHANCE_BITS, MAX_BITS
from reticent.evaluation.result import OVERFLOW
from reticent.report.model import Report, RoundAudit
from reticent.report.text import FIGURES, METRICS, applies, score

_INK, _GREY, _BLUE, _PURPLE = "#1d2733", "#8794a3", "#1f5fa8", "#8a4fb0"
_COLOURS = {"pass": "#17714a", "inconclusive": "#96600a", "fail": "#b3261e"}
_MARKERS = {"pass": "o", "inconclusive": "s", "fail": "X"}  # for readers who cannot tell the colours apart
_STYLE = {
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9.5,
    "text.parse_math": False,
    "text.color": _INK,
    "axes.edgecolor": _GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
_WIDTH = 8.6  # inches
_CHANCE = {"membership_auc": 0.5, "exposure_bits": CHANCE_BITS}

_drawing = threading.Lock()  # a style is global while it is in force

P = ParamSpec("P")


def _svg(draw: Callable[P, Figure]) -> Callable[P, Markup]:
    @wraps(draw)
    def render(*args: P.args, **kwargs: P.kwargs) -> Markup:
        file = io.StringIO()
        with _drawing, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its fonts
            draw(*args, **kwargs).savefig(file, format="svg", transparent=True)
        document = file.getvalue()
        # matplotlib has escaped every label. Its metadata holds only a date and links.
        return Markup(re.sub(r"<metadata>.*?</metadata>", "", document[document.index("<svg") :], flags=re.S))

    return render


@_svg
def utility(report: Report) -> Figure:
    rows = [(name, silo.utility) for name, silo in report.silos.items() if silo.utility]
    if report.utility and len(rows) != 1:
        rows.insert(0, ("All held-out records", report.utility))
    figure = Figure(figsize=(_WIDTH, 0.6 + 0.5 * len(rows)))
    axes = figure.subplots()
    series = {
        "Before training": (-0.19, _GREY, [row.base for _, row in rows]),
        "After training": (0.19, _BLUE, [row.tuned for _, row in rows]),
    }
    longest = max((v for *_, values in series.values() for v in values if v != OVERFLOW), default=1) or 1
    for label, (offset, colour, values) in series.items():
        lengths = [min(value / longest, 1.1) for value in values]
        bars = axes.barh(np.arange(len(rows)) + offset, lengths, 0.34, color=colour, label=label)
        axes.bar_label(bars, [score(rows[0][1], value) for value in values], padding=4)
    _label_rows(axes, [name for name, _ in rows])
    axes.set(xlim=(0, 1.35), xticks=[])
    axes.spines["bottom"].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2)
    return figure


@_svg
def bounds(audits: Mapping[str, Audit], name: str) -> Figure:
    """Each site's parts of one of the gate's figures, with their bounds, against that site's limit."""
    rows = [
        (f"{site}, {'canaries' if part.startswith('canary') else 'real records'}", audit, part)
        for site, audit in audits.items()
        for part in metrics_under(name)
        if part not in audit.not_applicable
    ]
    figure = Figure(figsize=(_WIDTH, 0.65 + 0.27 * len(rows)))
    axes = figure.subplots()
    reach = []
    for y, (_, audit, part) in enumerate(rows):
        limit, measured = getattr(audit.limits, name), getattr(audit.parts, part)
        axes.barh(y, 100, 1, left=limit, color=_COLOURS["fail"], alpha=0.07, linewidth=0)
        axes.vlines(limit, y - 0.5, y + 0.5, color=_COLOURS["fail"], linewidth=1.2)
        reach.append(limit)
        if measured is None:
            axes.text(0.01, y, "not measured", va="center", transform=axes.get_yaxis_transform())
            continue
        verdict = judge(measured, limit)
        style: dict[str, Any] = {"color": _COLOURS[verdict], "clip_on": False}
        axes.plot([measured.low, measured.high], [y, y], linewidth=2.2, solid_capstyle="butt", **style)
        axes.plot(measured.value, y, _MARKERS[verdict], markersize=7, **style)
        reach += [measured.low, measured.high]
    _label_rows(axes, [label for label, *_ in rows])
    _annotate_top(axes, reach[0], "limit", _COLOURS["fail"])
    if name in _CHANCE:
        axes.axvline(_CHANCE[name], color=_GREY, linestyle=":", zorder=0)
        _annotate_top(axes, _CHANCE[name], "chance", "#55616f")
    if name == "membership_auc":
        axes.set_xlim(min(0.3, *reach), 1)
    elif name == "exposure_bits":
        axes.set_xlim(0, MAX_BITS)
    else:
        axes.set_xlim(0, min(1, max(1.1 * max(reach), 2 * reach[0])))
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


@_svg
def attacks(audit: Audit) -> Figure:
    figure = Figure(figsize=(_WIDTH, 2.9))
    left, right = figure.subplots(1, 2, gridspec_kw={"wspace": 0.1})
    right.set_visible(bool(audit.plots.top_ranks))
    curves = {"Canaries": (audit.plots.canary_roc, _BLUE), "Real records": (audit.plots.record_roc, _PURPLE)}
    for label, (curve, colour) in curves.items():
        if curve:
            left.plot(np.linspace(0, 1, len(curve)), curve, color=colour, label=label, clip_on=False)
    left.plot([0, 1], [0, 1], ":", color=_GREY, label="Chance")
    left.set(title="Telling members from others", xlim=(0, 1), ylim=(0, 1))
    left.set(xlabel="Non-members wrongly named", ylabel="Members found")
    left.xaxis.set_major_formatter(PercentFormatter(1))

    guesses = 2 ** np.arange(int(MAX_BITS) + 1)
    if audit.plots.top_ranks:
        right.plot(audit.plots.top_ranks, "o-", color=_BLUE, markersize=4, label="Canaries", clip_on=False)
    right.plot(guesses / guesses[-1], ":", color=_GREY, label="Chance")
    right.set_xticks(range(len(guesses)), map(str, guesses))
    right.set(
        title="Picking a secret out of 64", xlabel="Guesses allowed", ylabel="Secrets found", ylim=(0, 1)
    )
    for axes in (left, right):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="best")
    return figure


@_svg
def by_round(history: Sequence[RoundAudit], audit: Audit) -> Figure:
    """Leakage with its bounds against the limits, and what the model had learned by then."""
    names = [name for name in FIGURES if applies(audit, name)]
    figure = Figure(figsize=(_WIDTH, 2.4))
    *panels, last = figure.subplots(1, len(names) + 1, sharex=True)
    for axes, name in zip(panels, names, strict=True):
        points = {one.round: getattr(one, name) for one in history if getattr(one, name)}
        values, lows, highs = ([getattr(p, key) for p in points.values()] for key in ("value", "low", "high"))
        axes.fill_between(list(points), lows, highs, color=_BLUE, alpha=0.15, linewidth=0)
        axes.plot(list(points), values, "o-", color=_BLUE, markersize=4)
        axes.axhline(getattr(audit.limits, name), color=_COLOURS["fail"], linewidth=1.2)
        if name in _CHANCE:
            axes.axhline(_CHANCE[name], color=_GREY, linestyle=":")
        else:
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.set_title(FIGURES[name][0].upper() + FIGURES[name][1:])
    learned = {one.round: one.utility for one in history if one.utility and one.utility.tuned != OVERFLOW}
    last.plot(list(learned), [one.tuned for one in learned.values()], "o-", color=_PURPLE, markersize=4)
    last.set_title(next((f"Held-out {METRICS[one.metric]}" for one in learned.values()), ""))
    last.set_visible(bool(learned))
    for axes in (*panels, last):
        axes.set_xlabel("Round")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return figure


def _label_rows(axes: Axes, labels: list[str]) -> None:
    axes.set_yticks(range(len(labels)), [s if len(s) <= 40 else f"{s[:22]}…{s[-17:]}" for s in labels])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0, pad=9)


def _annotate_top(axes: Axes, x: float, label: str, colour: str) -> None:
    axes.text(x, 1.01, label, color=colour, ha="center", va="bottom", transform=axes.get_xaxis_transform())
