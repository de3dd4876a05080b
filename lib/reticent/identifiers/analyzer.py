"""What de-identification adds to the quick detector: Presidio's recognizers, and the NER model among them.

Nothing here uses the network but the model's download. Presidio is given no spaCy model, which it would
download, and neither its e-mail nor its URL recognizer, which can fetch a list of domains.
"""

import logging
from collections.abc import Iterator

from presidio_analyzer import AnalyzerEngine, LocalRecognizer, RecognizerRegistry, RecognizerResult
from presidio_analyzer import predefined_recognizers as predefined
from presidio_analyzer.nlp_engine import NlpArtifacts, NoOpNlpEngine

from reticent.errors import InputError
from reticent.identifiers.dates import MONTH_AND_YEAR, find_dates, possible_dates
from reticent.identifiers.names import staff_names
from reticent.identifiers.ner import NerModel
from reticent.identifiers.spans import Span
from reticent.records.record import IdentifierKind

_KINDS: dict[str, IdentifierKind] = {
    "PERSON": "name",
    "PHONE_NUMBER": "phone",
    "CREDIT_CARD": "account_number",
    "IBAN_CODE": "account_number",
    "US_SSN": "national_id",
    "US_ITIN": "national_id",
    "UK_NHS": "national_id",
    "UK_NINO": "national_id",
    "IP_ADDRESS": "other",
}
_MIN_SCORE = 0.4  # below it, Presidio takes any run of digits
_PHONE_DIGITS = 9  # shorter ones are valid somewhere, and are far more often ranges and dates
# Presidio's time grows with the square of its finds, and it skips a pattern that takes too long.
_CHUNK, _OVERLAP = 20_000, 500


class _NameRecognizer(LocalRecognizer):
    def __init__(self, model: NerModel) -> None:
        self._model = model
        super().__init__(supported_entities=["PERSON"])

    def load(self) -> None:
        pass

    def analyze(
        self, text: str, entities: list[str], nlp_artifacts: NlpArtifacts | None = None
    ) -> list[RecognizerResult]:
        return [RecognizerResult("PERSON", start, end, 1.0) for start, end in self._model.names(text)]


class Analyzer:
    """Raises at once if the model cannot be had, so that no text passes with less than was asked for."""

    def __init__(self, ner_model: str) -> None:
        logging.getLogger("presidio-analyzer").disabled = True  # some of its messages quote the text
        try:
            model = NerModel(ner_model)
        except InputError as error:
            raise InputError(
                f"{error}. De-identification needs this model: `data.ner_model` in the site policy names "
                "another, or a folder with a copy"
            ) from None
        recognizers = [
            _NameRecognizer(model),
            predefined.PhoneRecognizer(),
            predefined.CreditCardRecognizer(),
            predefined.IbanRecognizer(),
            predefined.UsSsnRecognizer(),
            predefined.UsItinRecognizer(),
            predefined.NhsRecognizer(),
            predefined.UkNinoRecognizer(),
            predefined.IpRecognizer(),
        ]
        self._engine = AnalyzerEngine(
            RecognizerRegistry(recognizers),
            NoOpNlpEngine([{"lang_code": "en", "model_name": "none"}]),
            default_score_threshold=_MIN_SCORE,
        )

    def spans(self, text: str) -> Iterator[Span]:
        yield from staff_names(text)
        for form in MONTH_AND_YEAR:
            yield from (Span(*match.span(), "date") for match in form.finditer(text) if possible_dates(match))
        dated = {at for date in find_dates(text) for at in range(*date.span())}
        for at in range(0, len(text), _CHUNK):
            found = self._engine.analyze(text[at : at + _CHUNK + _OVERLAP], "en")
            # Sorted, since Presidio's own order changes from process to process.
            for span in sorted(Span(at + one.start, at + one.end, _KINDS[one.entity_type]) for one in found):
                # Presidio takes a date and its hour for a phone number, which would not be shifted.
                skipped = dated if span.kind == "phone" else ()
                digits = sum(text[n].isdigit() for n in range(span.start, span.end) if n not in skipped)
                if span.kind == "name" or digits >= (_PHONE_DIGITS if span.kind == "phone" else 1):
                    yield span
