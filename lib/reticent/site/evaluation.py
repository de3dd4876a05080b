"""Opens a model to be evaluated. One that Reticent trained needs its evidence."""

from pathlib import Path

from reticent.errors import InputError
from reticent.evaluation.eval_model import EvalModel
from reticent.progress import Progress
from reticent.release.loading import open_release
from reticent.release.run_folder import RunFolder
from reticent.settings.retrieval import DEFAULT_READ
from reticent.tasks import TASKS, ModelTask

_SLACK = 8  # a text that is cut can take a few more tokens than it did as part of the whole


def open_eval_model(
    name: str, base: Path | None, chat: bool | None, untuned: bool, max_length: int, progress: Progress
) -> EvalModel:
    """A run stands for its model, unless that is withheld. An unenforced one may be measured."""
    run = RunFolder.resolve(name)
    release = open_release(name, None, allow_unenforced=True) if run.has_evidence else None
    from reticent.models import open_model

    task: ModelTask | None = None if chat is None else "instruction" if chat else "text"
    model = open_model(run.weights if release else name, task=task, base=base)
    if release:
        release.check_loaded(None if run.merged else model.identity)
    if untuned and not model.has_base:
        raise InputError(f"model {name} is a whole model, with no base to measure; leave out --untuned")
    if model.positions is not None:
        max_length = min(max_length, model.positions - _SLACK)
    return EvalModel(model, max_length, TASKS[model.task].is_chat, model.labels, untuned, progress)


def open_answerer(name: str, folder: Path, k: int | None, untuned: bool, progress: Progress) -> EvalModel:
    """A reader over the index's public passages."""
    from reticent.retrieval import Index

    index = Index(folder)
    from reticent.retrieval.answering import Answerer
    from reticent.retrieval.reader.opening import open_reader

    reader = open_reader(name, index, allow_unenforced=True)
    answerer = Answerer(index, reader, k=DEFAULT_READ if k is None else k)
    return EvalModel(answerer, 0, base=untuned, progress=progress)
