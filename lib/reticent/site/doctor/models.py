"""Each model that the policy names is whole, can be had, and fits."""

from collections.abc import Callable, Iterator

from reticent.errors import ReticentError
from reticent.models.survey import Survey, cache_folder, survey
from reticent.runtime import memory_limit
from reticent.site.doctor.finding import DISK, MODEL, Finding, gib
from reticent.site.doctor.machine import free_space

_HUB_SECONDS = 10.0
_ROOM = 1.1  # a tenth of a model's size must stay free beside it
_FOUR_BIT_BYTES = 0.56  # for each parameter


def check_model(name: str, gpu_bytes: Callable[[], int], *, ner: bool = False) -> Iterator[Finding]:
    """`gpu_bytes` waits for the check of the devices."""
    about = "for de-identification (`data.ner_model`), " if ner else ""
    try:
        found = survey(name, _HUB_SECONDS)
    except ReticentError as error:
        yield from MODEL.of_error(error, "get the model again", about)
        return
    what = f"{about}{name}"
    if misfit := _misfit(what, found, 0 if ner else gpu_bytes()):
        yield misfit
    elif found.is_here:
        yield MODEL.ok(f"{what} is whole, and its {gib(found.size)} of weights fit")
    if not found.is_here:
        yield MODEL.warning(
            f"{what} is not here yet, so the first job will download {gib(found.size)}",
            f"to spare it the wait, run `hf download {name}` as the silo's user",
        )
        if (free := free_space(cache_folder())) < found.size:
            yield DISK.failed(
                f"{name} takes {gib(found.size)}, and {gib(free)} is free for {cache_folder()}",
                "free some space, or set HF_HOME to a folder on a larger disk",
            )


def _misfit(what: str, found: Survey, gpu: int) -> Finding | None:
    needed, memory = _ROOM * found.size, memory_limit()
    if needed > (most := max(gpu, memory)):
        cause = f"{what} is too large: it needs {gib(needed)}, and the most memory here is {gib(most)}"
        if _ROOM * _FOUR_BIT_BYTES * found.parameters <= most:
            return MODEL.warning(cause, "only jobs with `method.base_bits: 4` can use it; or add memory")
        return MODEL.failed(cause, "add memory, or take it out of `models` and list a smaller one")
    if 0 < gpu < needed:
        return MODEL.warning(
            f"{what} needs {gib(needed)}, and there is {gib(gpu)} of GPU memory, so training will be slow",
            "shard it with RETICENT_DEVICES, or have jobs set `method.base_bits: 4`",
        )
    return None
