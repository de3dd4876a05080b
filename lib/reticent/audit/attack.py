"""What every attack declares: its metrics, their limits and wording, its least sample, and how it runs."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from reticent.audit.probes import Probes
from reticent.audit.result import Audit, Details, Figure, Metrics, Plots, Verdict
from reticent.audit.target_model import TargetModel
from reticent.settings.audit import AuditPolicy

MOST_PROBES = 10_000  # beyond it, an estimate is too near its limit for a count of probes to mean much

_EARLY_SIZES = (100, 250)
_EARLY_SHARE = 0.2  # of the error rate. With less, no extraction in 100 would not show under 5%
_GROWTH = 1.5  # a stage is worth its share only if there are this many times as many canaries in all


def judge(figure: Figure | None, limit: float) -> Verdict:
    if figure is None:
        return "inconclusive"
    if figure.low > limit:
        return "fail"
    return "pass" if figure.high <= limit else "inconclusive"


@dataclass(frozen=True, kw_only=True)
class Metric(ABC):
    """One thing that the gate judges, with the wording that reports use for it."""

    name: str  # its key in an audit's `left_out` and `not_applicable`
    label: str  # its name in a sentence

    @abstractmethod
    def verdict(self, audit: Audit) -> Verdict | None:
        """None where the gate does not judge it."""

    @abstractmethod
    def finding(self, audit: Audit) -> str:
        """Why it was measured and did not pass, in one sentence."""


@dataclass(frozen=True, kw_only=True)
class BoundedMetric(Metric):
    """A figure in `Audit.parts`. It passes if its upper bound is within the site's limit."""

    limit: str  # its key in the policy's `audit.limits`
    heading: str  # its name in the report's table
    meaning: str  # what a fail means, as a sentence
    style: str  # the format string of its numbers
    chance: float  # what a model that learned nothing shows
    missing: str  # why it is unmeasured, if nothing was wrong with the model's answers
    unit: str  # what its sample counts
    remedy: str  # how a site enlarges the sample to `{count}`
    sample_size: Callable[[Audit], int]
    projected: Callable[[Audit, Figure, int], Figure]  # its bounds at another sample size
    controls: Mapping[str, str] = field(default_factory=dict)  # figures shown beside it, with headings

    def figure(self, audit: Audit) -> Figure | None:
        figure: Figure | None = getattr(audit.parts, self.name)
        return figure

    def limit_of(self, audit: Audit) -> float:
        return float(getattr(audit.limits, self.limit))

    def verdict(self, audit: Audit) -> Verdict | None:
        """A metric that does not apply to the task is ignored, unless it was measured and fails."""
        if getattr(audit.limits, self.limit) is None:
            return None
        verdict = judge(self.figure(audit), self.limit_of(audit))
        return verdict if verdict == "fail" or self.name not in audit.not_applicable else None

    def finding(self, audit: Audit) -> str:
        figure, most = self.figure(audit), self.limit_of(audit)
        assert figure is not None
        value, low, high, limit = map(self.style.format, (figure.value, figure.low, figure.high, most))
        over = f"just over {limit}"  # for a bound that is past the limit, and rounds to it
        if figure.low > most:
            least = over if low == limit else low
            return (
                f"{self.meaning}: the {self.label} is {value} (at least {least}), and the limit is {limit}."
            )
        outlook = "That is too near the limit for more probes to settle."
        if count := audit.needed.get(self.name):
            outcome = "a pass" if figure.value < most else "a fail"
            outlook = f"If the estimate holds, about {count} {self.unit} would make it {outcome}."
        reach = over if high == limit else f"as high as {high}"
        return f"The {self.label} is {value} and could be {reach}; the limit is {limit}. {outlook}"

    def needed(self, audit: Audit) -> int | None:
        """How many probes would settle an inconclusive figure, if its estimate stayed where it is."""
        figure = self.figure(audit)
        if figure is None or self.verdict(audit) != "inconclusive":
            return None

        def decided(count: int) -> bool:
            return judge(self.projected(audit, figure, count), self.limit_of(audit)) != "inconclusive"

        first = self.sample_size(audit) + 1
        count = first + bisect_left(range(first, MOST_PROBES + 1), True, key=decided)
        return count if count <= MOST_PROBES else None


@dataclass(frozen=True, kw_only=True)
class CanaryMetric(BoundedMetric):
    """A bounded metric whose sample is the planted canaries."""

    missing: str = "no canaries were planted"
    unit: str = "canaries"
    remedy: str = "raise `audit.canaries` in the site policy to {count}"
    sample_size: Callable[[Audit], int] = field(default=lambda audit: audit.counts.canaries)


@dataclass(frozen=True)
class Needs:
    """The least sample with which a model that leaks nothing could pass an attack."""

    canaries: int = 0
    subjects: int = 0  # on each side
    extractable_subjects: int = 0  # in training
    others: tuple[str, ...] = ()  # needs that are not met, in words


@dataclass(frozen=True)
class AttackResult:
    """What one attack found. Only the fields that it sets reach the audit."""

    parts: Metrics = field(default_factory=Metrics)
    details: Details = field(default_factory=Details)
    plots: Plots = field(default_factory=Plots)
    # Why its figures cannot pass, though they may fail.
    incomplete: str = ""
    extracted: tuple[str, ...] = field(default=(), repr=False)  # the ids of extracted members


Run = Callable[[TargetModel, Probes, AuditPolicy], AttackResult]


@dataclass(frozen=True, kw_only=True)
class Attack:
    """One attack: its metrics, when it applies, how it runs, and the least sample that it needs.

    `run` raises `AnswerError` if the model's answers are no evidence. Its metrics are then unmeasured, and
    the audit cannot pass.
    """

    metrics: tuple[Metric, ...]
    applies: Callable[[Probes, AuditPolicy], bool]
    run: Run
    needs: Callable[[Probes, AuditPolicy, float], Needs]  # the float is the error rate

    @property
    def name(self) -> str:
        """That of its first metric. A task that lists it as not applicable needs no sample for it."""
        return self.metrics[0].name


def stages(canaries: int, alpha: float) -> list[tuple[int, float]]:
    """Each stage's number of canaries and error rate. A model far from a limit is judged on the first 100.

    The stages share the error rate (Bonferroni), so stopping at the first decisive one adds nothing to it.
    """
    early = [(size, _EARLY_SHARE * alpha) for size in _EARLY_SIZES if _GROWTH * size <= canaries]
    return [*early, (canaries, (1 - _EARLY_SHARE * len(early)) * alpha)]


def last_alpha(canaries: int, alpha: float) -> float:
    return stages(canaries, alpha)[-1][1]


def least_canaries(required: Callable[[float, float], int], limit: float, alpha: float) -> int:
    """`enough` gives the count that one stage needs, for a limit and an error rate."""
    count = required(limit, alpha)
    while (more := required(limit, last_alpha(count, alpha))) > count:
        count = more
    return count


def in_stages(measure: Run, *metrics: BoundedMetric) -> Run:
    """Runs an attack on more and more of the canaries and controls, until the `metrics` are decided."""

    def run(target: TargetModel, probes: Probes, policy: AuditPolicy) -> AttackResult:
        gated = {one.name: most for one in metrics if (most := getattr(policy.limits, one.limit)) is not None}
        total = len(probes.canaries)
        for size, alpha in stages(total, target.alpha) if probes.staged else [(total, target.alpha)]:
            first = {"canaries": probes.canaries[:size], "controls": probes.controls[:size]}
            # The copy of the target shares its stored answers, so no stage asks a question again.
            result = measure(replace(target, alpha=alpha), probes.model_copy(update=first), policy)
            figures = [(getattr(result.parts, name), limit) for name, limit in gated.items()]
            verdicts = {judge(figure, limit) for figure, limit in figures if figure is not None}
            if "fail" in verdicts or "inconclusive" not in verdicts:
                break
        return result

    return run
