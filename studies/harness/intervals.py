"""Two-sided 95% intervals, as `{"value", "low", "high"}`: the form and the methods of `reticent evaluate`."""

from collections.abc import Sequence

from studies.harness.study import Json


def proportion(hits: int, trials: int) -> Json:
    """Clopper and Pearson's exact interval."""
    from reticent.evaluation import intervals

    return intervals.proportion([trial < hits for trial in range(trials)]).model_dump()


def mean(values: Sequence[float]) -> Json:
    """The percentile bootstrap. One value has no bounds."""
    from reticent.evaluation import intervals

    return intervals.mean(values).model_dump()


def difference(first: Sequence[float], second: Sequence[float]) -> Json:
    """The mean of `first` less `second`, which score the same items in the same order."""
    return mean([one - other for one, other in zip(first, second, strict=True)])
