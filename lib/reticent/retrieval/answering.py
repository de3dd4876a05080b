"""Retrieval-augmented answers. The reader is shown only what the caller's own search returned."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Protocol

from reticent.errors import InputError
from reticent.inference.decoding import GREEDY, Decoding
from reticent.inference.interface import Query, Scores
from reticent.retrieval.binding import Vectors
from reticent.retrieval.documents import UNFILTERED, Answer, Filter, Hit, Passage
from reticent.retrieval.index import OWNER, Index
from reticent.retrieval.limits import check_k, check_queries
from reticent.retrieval.search.ranker import Found
from reticent.settings.retrieval import DEFAULT_READ, MAX_READ

if TYPE_CHECKING:
    from reticent.retrieval.support.check import SupportCheck

NOT_FOUND = "Not found: no passage that you may read supports an answer."
AMBIGUOUS = "Not found: several people have that name. Give an id too, or limit the search to one subject."
ANSWER_TOKENS = 64
MAX_ANSWER_TOKENS = 1024


class Reader(Protocol):
    """A model that answers a question from passages. It must be safe to share between threads.

    With `base`, each method uses the model as it was before Reticent trained it.
    """

    def query_encoder(self, base: bool) -> Callable[[Sequence[str]], Vectors] | None:
        """The reader's trained query encoder, or None to search with the index's own."""

    def answer(self, question: str, passages: list[Hit], max_new_tokens: int, base: bool) -> Answer: ...

    def score(
        self, question: str, passages: list[Hit], answers: Sequence[str], base: bool
    ) -> list[Scores]: ...


@dataclass(frozen=True)
class Answerer:
    """Searches an index with one caller's groups, and gives the hits to a reader.

    With `support`, an answer must keep to a hit that is found to answer the question. It is an
    `Inference` whose prompts are questions.
    """

    index: Index
    reader: Reader
    groups: Iterable[str] = ()
    k: int = DEFAULT_READ  # 0: closed-book
    who: str = OWNER
    only: Filter = UNFILTERED
    support: "SupportCheck | None" = None

    def ask(
        self, questions: Sequence[str], max_new_tokens: int = ANSWER_TOKENS, *, base: bool = False
    ) -> list[Answer]:
        if not 1 <= max_new_tokens <= MAX_ANSWER_TOKENS:
            raise InputError(f"an answer may have 1 to {MAX_ANSWER_TOKENS} tokens, not {max_new_tokens}")
        check_queries(questions)
        # One search for each answer, so that a passage erased meanwhile reaches no later answer.
        return [self._answer(one, max_new_tokens, base) for one in questions]

    def generate(
        self, prompts: Sequence[str], max_new_tokens: int, *, base: bool = False, decoding: Decoding = GREEDY
    ) -> list[str]:
        if decoding.temperature or decoding.beams > 1 or decoding.stop or decoding.penalizes:
            raise InputError("a retriever gives its likeliest answer only; ask for greedy decoding")
        return [answer.text for answer in self.ask(prompts, max_new_tokens, base=base)]

    def score(
        self, queries: Sequence[Query], *, base: bool = False, moments: bool = False
    ) -> list[list[Scores]]:
        check_queries([query.prompt for query in queries])
        return [
            self.reader.score(q.prompt, _hits(self._search(q.prompt, base)), q.continuations, base)
            for q in queries
        ]

    def _answer(self, question: str, tokens: int, base: bool) -> Answer:
        if self.support is None or not self.k:
            answer = self.reader.answer(question, _hits(self._search(question, base)), tokens, base)
            return replace(answer, text=NOT_FOUND) if answer.found is False else answer
        return self._checked_answer(self.support, question, tokens, base)

    def _checked_answer(self, support: "SupportCheck", question: str, tokens: int, base: bool) -> Answer:
        from reticent.retrieval.support.people import AskedAbout

        about = AskedAbout(question, support.in_vocabulary, self.index.document_of, self.only.subject)
        reading_of = cache(about.read)
        found = self._search(question, base, lambda passage: reading_of(passage) is not None)
        if about.is_ambiguous:
            return Answer(AMBIGUOUS, [], found=False)
        readings = [(one, reading) for one in found if (reading := reading_of(one.passage))]
        supporting = [pair for pair in readings if support.supports(pair[1])]
        prose = [pair for pair in readings if not pair[1].is_record]
        if about.names_nobody:  # then one person's record must not outvote a guideline
            supporting = [pair for pair in supporting if pair in prose] or supporting
        # Prose is read with the other hits, which often help. A record is not, since their numbers mislead.
        with_others = supporting != prose and all(pair in prose for pair in supporting)
        for given in ([prose] * with_others + [supporting]) if supporting else ():
            shown = [Hit.of(reading.passage, one.score) for one, reading in given]
            asked = {reading.question for _, reading in given}
            answer = self.reader.answer(asked.pop() if len(asked) == 1 else question, shown, tokens, base)
            if answer.found is False:
                break
            read = [
                pair
                for pair, hit in zip(given, shown, strict=True)
                if hit in answer.passages and pair in supporting
            ]
            if sources := support.sources_of(answer.text, question, [reading for _, reading in read]):
                citations = _hits(one for one, reading in read if reading in sources)
                return Answer(answer.text, _hits(found), answer.finished, True, citations)
        return Answer(NOT_FOUND, _hits(found), found=False)

    def _search(
        self, question: str, base: bool, keep: Callable[[Passage], bool] | None = None
    ) -> list[Found]:
        check_k(self.k, 0, MAX_READ)
        if not self.k:
            return []
        embed = self.reader.query_encoder(base)
        return self.index.find(
            [question], self.groups, self.k, who=self.who, embed=embed, only=self.only, keep=keep
        )[0]


def _hits(found: Iterable[Found]) -> list[Hit]:
    return [Hit.of(one.passage, one.score) for one in found]
