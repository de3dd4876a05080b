"""All the identifiers in the texts of one record, from all the ways of finding them."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence

from reticent.identifiers.dates import in_other_order
from reticent.identifiers.known import find_known
from reticent.identifiers.patterns import find_by_patterns, labelled_names
from reticent.identifiers.spans import Span, disjoint
from reticent.identifiers.words import with_plain_spaces
from reticent.records.declared import kind_of
from reticent.records.record import Identifier
from reticent.settings.policy import DataPolicy

log = logging.getLogger(__name__)

_CODE = re.compile(r"(?=.*\d)(?:(?=.*[^\W\d_]).{4,}|(?:\D*\d){5}.*)")
_MAX_SEARCHED_AGAIN = 2_000  # finds of a record that are looked for again; each costs a pass over its texts


class Detector:
    """The quick detector; or with `thorough`, Presidio and the NER model as well."""

    def __init__(self, data: DataPolicy, *, thorough: bool) -> None:
        self._patterns, self._day_first = data.patterns, data.day_first
        self._checks_order = thorough  # it matters only where dates are shifted
        self._analyze: Callable[[str], Iterable[Span]] = lambda text: ()
        if thorough:
            from reticent.identifiers.analyzer import Analyzer

            self._analyze = Analyzer(data.ner_model).spans

    def find(self, texts: Sequence[str], declared: Iterable[Identifier]) -> list[list[Span]]:
        """For each text, spans that do not overlap. What is found once is looked for in all of them."""
        finds = [
            [*find_by_patterns(text, self._patterns), *labelled_names(plain), *self._analyze(plain)]
            for text, plain in zip(texts, map(with_plain_spaces, texts), strict=True)
        ]
        again = (
            Identifier(span.kind, text[span.start : span.end])
            for text, spans in zip(texts, finds, strict=True)
            for span in spans
            if span.kind == "name" or (span.kind not in ("date", "address") and span.end - span.start > 4)
        )
        cells = list(declared)
        found = sorted(dict.fromkeys(again), key=lambda one: one.kind != "name")[:_MAX_SEARCHED_AGAIN]
        results = []
        for text, spans in zip(texts, finds, strict=True):
            known = list(find_known(text, cells + found))
            ranked = (
                [one for one in known if one.declared] + spans + [one for one in known if not one.declared]
            )
            results.append(disjoint(text, ranked))
        if self._checks_order:
            dates = (
                t[s.start : s.end]
                for t, spans in zip(texts, results, strict=True)
                for s in spans
                if s.kind == "date"
            )
            self._check_order([*dates, *(one.value for one in cells if one.kind == "date")])
        return results

    def _check_order(self, dates: list[str]) -> None:
        if any(in_other_order(date, self._day_first) for date in dates):
            self._checks_order = False
            log.warning(
                "some dates have the %s first, so one such as 01/02/1950 may be misread, and shifted out of "
                "step with the rest; if that is your order, set `data.day_first: %s` in the site policy",
                *(("month", "false") if self._day_first else ("day", "true")),
            )


def subject_identifier(subject: str) -> list[Identifier]:
    """The subject's own id, unless it could be an ordinary word or a small number."""
    kind = kind_of(subject)
    if kind == "other" and not _CODE.fullmatch(subject):
        return []
    return [Identifier("record_number" if kind == "other" else kind, subject, declared=True)]
