"""Ending an answer before a stop sequence, however its text is cut into pieces."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from reticent.identity import Caller
from reticent.serving.backend import Answer, Backend, Question


def answer_until(
    stops: Sequence[str], backend: Backend, caller: Caller, question: Question, send: Callable[[str], None]
) -> Answer:
    """The pieces given to `send` add up to the answer's text."""
    text, sent = "", 0
    held = max(map(len, stops), default=1) - 1  # this much may yet turn out to begin a stop sequence
    end: int | None = None

    def release(limit: int) -> None:
        nonlocal sent
        if limit > sent:
            send(text[sent:limit])
            sent = limit

    def emit(piece: str) -> None:
        nonlocal text, end
        if end is not None:
            return
        text += piece
        # The sequence that is complete first decides, as it would if the text came a character at a time.
        found = [(at + len(stop), at) for stop in stops if (at := text.find(stop, sent)) >= 0]
        if found:
            end = min(found)[1]
            question.enough.set()
        release(len(text) - held if end is None else end)

    answer = backend.answer(caller, question, emit)
    emit(answer.text[len(text) :])
    if end is None:
        release(len(text))
    return replace(answer, text=text[:end], finished=answer.finished or end is not None)
