"""What each caller may do with the index. gRPC and HTTPS both end here, with a verified caller."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, replace
from typing import Literal

from prometheus_client import Counter, Histogram

from reticent import serving
from reticent.errors import InputError, LimitError, NotFoundError, PolicyError, UnavailableError
from reticent.identity import Caller, Role
from reticent.monitoring.calls import add_call_details
from reticent.monitoring.metrics import CALL_SECONDS, init_labels
from reticent.normalization import group_names
from reticent.retrieval import Document, Filter, Hit, Index, canaries
from reticent.retrieval.answering import ANSWER_TOKENS, MAX_ANSWER_TOKENS, Answerer
from reticent.retrieval.documents import UNFILTERED, AddedCounts, Answer, ListedDocument, SubjectCounts
from reticent.retrieval.limits import MAX_HITS_PER_CALL
from reticent.retrieval.receipts import Receipt, sign_receipt
from reticent.serving import AccessControl

MODEL = "retriever"  # its name for OpenAI's clients, and for `Inference`

# Who may call, over gRPC and HTTPS alike. `add` and `erase` keep all but a curator to their own ends.
ASKING = (Role.READER, Role.CURATOR, Role.AUDITOR)
ADDING = (Role.CURATOR, Role.AUDITOR)
ERASING = (Role.CURATOR, Role.AUDITOR, Role.SILO)

SECONDS = Histogram("reticent_retrieval_seconds", "Time to answer a call", ["action"], buckets=CALL_SECONDS)
CHANGES = Counter(
    "reticent_index_passages_changed", "Passages added or erased, canaries among them", ["action"]
)

init_labels(SECONDS, ("search", "ask", "add", "erase"))
init_labels(CHANGES, ("add", "erase"))


class RetrieverHandler:
    """Applies a caller's role, groups and limits to each request, and counts it in the metrics."""

    def __init__(
        self, index: Index, answerer: Answerer | None, access: AccessControl, confirm: Callable[[], None]
    ) -> None:
        """`confirm` returns once the auditor has a copy of every erasure."""
        self._index, self._answerer, self._access, self._confirm = index, answerer, access, confirm

    def search(self, caller: Caller, queries: Sequence[str], k: int, only: Filter) -> list[list[Hit]]:
        self._admit(caller, queries, k)
        with SECONDS.labels("search").time():
            return self._index.search(queries, _groups(caller), k, who=caller.name, only=only)

    def ask(
        self, caller: Caller, questions: Sequence[str], k: int | None, only: Filter, tokens: int | None = None
    ) -> list[Answer]:
        answerer = self.answerer(caller, MODEL)
        answerer = replace(answerer, k=answerer.k if k is None else k, only=only)
        self._admit(caller, questions, answerer.k)
        with SECONDS.labels("ask").time():
            return answerer.ask(questions, tokens or min(ANSWER_TOKENS, self._access.limits.output_tokens))

    def documents(self, caller: Caller, only: Filter) -> list[ListedDocument]:
        return self._index.documents(_groups(caller), who=caller.name, only=only)

    def prune(self, caller: Caller, source: str, keep: Collection[str]) -> int:
        with SECONDS.labels("erase").time():
            count = self._index.prune(source, keep, who=caller.name)
        add_call_details(documents=count)
        self._confirm()
        return count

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
        receipt = sign_receipt(self._access.credential, erased)
        return self._index.receipts(by, name).keep(receipt) if caller.role == Role.CURATOR else receipt

    def answerer(self, caller: Caller, model: str) -> Answerer:
        if self._answerer is None:
            raise NotFoundError("this retriever only searches; name a `reader` in its config")
        if model not in ("", MODEL):
            raise NotFoundError(f"this service's one model is called `{MODEL}`; ask for that")
        # The auditor sees all that the reader would say, since holding it back could hide a leak.
        support = None if caller.role == Role.AUDITOR else self._answerer.support
        return replace(self._answerer, groups=_groups(caller), who=caller.name, support=support)

    def models(self, caller: Caller) -> Sequence[str]:
        return [MODEL] if self._answerer else []

    def answer(
        self, caller: Caller, question: serving.CompletionQuery, emit: serving.Emit
    ) -> serving.Completion:
        """For the OpenAI-compatible endpoint. Of a chat, it reads the last user turn.

        It gives its likeliest answer at any temperature, since most clients send one unasked.
        """
        self.answerer(caller, question.model)
        question.refuse_logprobs("a retriever gives none")
        if question.decoding.penalizes:
            raise InputError("a retriever takes no `frequency_penalty` or `presence_penalty`; leave them out")
        tokens = min(question.tokens(), MAX_ANSWER_TOKENS)
        (answer,) = self.ask(caller, [question.text], None, UNFILTERED, tokens)
        extra = {
            "passages": [*map(asdict, answer.passages)],
            "found": answer.found,
            "citations": [*map(asdict, answer.citations)],
        }
        return serving.Completion(answer.text, answer.finished, extra=extra)

    def _admit(self, caller: Caller, queries: Sequence[str], k: int) -> None:
        if len(queries) * k > MAX_HITS_PER_CALL:
            raise LimitError(
                f"one call may ask for {MAX_HITS_PER_CALL:,} passages; lower k, or send it in parts"
            )
        if self._access.is_metered(caller):
            self._access.check_texts(len(queries))
            for query in queries:
                self._access.check_prompt(query)


def _groups(caller: Caller) -> frozenset[str]:
    if caller.role == Role.AUDITOR:
        return frozenset({canaries.OPEN})
    return group_names(caller.groups) - {canaries.OPEN, canaries.CLOSED}
