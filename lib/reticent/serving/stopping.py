"""Ending any backend's answer before a stop sequence, however its text is cut into pieces."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from reticent.identity import Caller
from reticent.inference.decoding import before_stop, settled
from reticent.serving.backend import Backend, Completion, CompletionQuery


def answer_until(
    stops: Sequence[str],
    backend: Backend,
    caller: Caller,
    query: CompletionQuery,
    send: Callable[[str], None],
) -> Completion:
    """The pieces given to `send` add up to the answer's text."""
    text, sent = "", 0

    def send_up_to(certain: str) -> None:
        nonlocal sent
        if len(certain) > sent:
            send(certain[sent:])
            sent = len(certain)

    def emit(piece: str) -> None:
        nonlocal text
        text += piece
        if (kept := before_stop(text, stops)) != text:
            query.cancelled.set()
        send_up_to(settled(text, stops) if kept == text else kept)

    answer = backend.answer(caller, query, emit)
    send_up_to(kept := before_stop(answer.text, stops))
    return replace(answer, text=kept, finished=answer.finished or kept != answer.text)
