"""What each caller may do with the index. gRPC and HTTPS both end here, with a verified caller."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Literal

from prometheus_client import Counter, Histogram

from reticent import serving
from reticent.errors import NotFoundError, PolicyError, UnavailableError
from reticent.identity import Caller, Credential, Role
from reticent.monitoring.calls import add_call_details
from reticent.monitoring.metrics import CALL_SECONDS, init_labels
from reticent.normalization import group_names
from reticent.retrieval import Document, Hit, Index, canaries
from reticent.retrieval.answering import MAX_ANSWER_TOKENS, Answerer, Reader
from reticent.retrieval.documents import AddedCounts, Answer, SubjectCounts
from reticent.retrieval.receipts import Receipt, sign_receipt

MODEL = "retriever"  # its name for OpenAI's clients, and for `Inference`

SECONDS = Histogram("reticent_retrieval_seconds", "Time to answer a call", ["action"], buckets=CALL_SECONDS)
CHANGES = Counter(
    "reticent_index_passages_changed", "Passages added or erased, canaries among them", ["action"]
)

init_labels(SECONDS, ("search", "ask", "add", "erase"))
init_labels(CHANGES, ("add", "erase"))


class RetrieverHandler:
    """Applies a caller's role and groups to each request, and counts it in the metrics."""

    def __init__(
        self, index: Index, reader: Reader | None, k: int, credential: Credential, confirm: Callable[[], None]
    ) -> None:
        """`confirm` returns once the auditor has a copy of every erasure."""
        self._confirm = confirm
        self._index, self._reader, self._k, self._credential = index, reader, k, credential

    def search(self, caller: Caller, queries: Sequence[str], k: int) -> list[list[Hit]]:
        with SECONDS.labels("search").time():
            return self._index.search(queries, _groups(caller), k, who=caller.name)

    def ask(self, caller: Caller, questions: Sequence[str], k: int | None, tokens: int) -> list[Answer]:
        answerer = self.answerer(caller, MODEL)
        with SECONDS.labels("ask").time():
            return (answerer if k is None else replace(answerer, k=k)).ask(questions, tokens)

    def add(self, caller: Caller, documents: Sequence[Document]) -> AddedCounts:
        if caller.role != Role.CURATOR and not all(map(canaries.is_canary, documents)):
            raise PolicyError("only a curator may add documents")
        with SECONDS.labels("add").time():
            added = self._index.add(documents, who=caller.name)
        CHANGES.labels("add").inc(added.passages)
        add_call_details(documents=added.documents)
        return added

    def counts_of(self, subject: str) -> SubjectCounts:
        return self._index.counts_of(subject)

    def erase(
        self, caller: Caller, by: Literal["id", "subject"], name: str, forever: bool = False
    ) -> Receipt:
        own_canary = caller.role == Role.AUDITOR and name.startswith(canaries.ID_PREFIX) and not forever
        if not (caller.role == Role.CURATOR or own_canary or (caller.role == Role.SILO and forever)):
            raise PolicyError("only a curator may erase documents")
        with SECONDS.labels("erase").time():
            erased = self._index.erase(by, name, who=caller.name, forever=forever)
        CHANGES.labels("erase").inc(erased.passages)
        add_call_details(erasure=erased.erasure, documents=erased.documents)
        try:
            self._confirm()
        except UnavailableError as error:
            raise UnavailableError(
                f"erased, but a restore could undo that, so there is no receipt; erase it again ({error})"
            ) from None
        receipt = sign_receipt(self._credential, erased)
        return self._index.receipts(by, name).keep(receipt) if caller.role == Role.CURATOR else receipt

    def answerer(self, caller: Caller, model: str) -> Answerer:
        if self._reader is None:
            raise NotFoundError("this retriever only searches; name a `reader` in its config")
        if model not in ("", MODEL):
            raise NotFoundError(f"this service's one model is called `{MODEL}`; ask for that")
        return Answerer(self._index, self._reader, _groups(caller), self._k, caller.name)

    def models(self, caller: Caller) -> Sequence[str]:
        return [MODEL] if self._reader else []

    def answer(
        self, caller: Caller, question: serving.CompletionQuery, emit: Callable[[str], None]
    ) -> serving.Completion:
        """For the OpenAI-compatible endpoint. Of a chat, it reads the last user turn."""
        self.answerer(caller, question.model)
        question.require_greedy()
        (answer,) = self.ask(caller, [question.text], None, min(question.max_tokens, MAX_ANSWER_TOKENS))
        return serving.Completion(
            answer.text, answer.finished, extra={"passages": [*map(asdict, answer.passages)]}
        )


def _groups(caller: Caller) -> frozenset[str]:
    if caller.role == Role.AUDITOR:
        return frozenset({canaries.OPEN})
    return group_names(caller.groups) - {canaries.OPEN, canaries.CLOSED}
