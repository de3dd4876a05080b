"""What de-identification adds to the quick detector: Presidio's recognizers, and an NER model.

Nothing here uses the network but the model's download. Presidio is given no spaCy model, which it would
download, and neither its e-mail nor its URL recognizer, which can fetch a list of domains.
"""

import logging
import re
from collections.abc import Iterator

import torch
from presidio_analyzer import AnalyzerEngine, LocalRecognizer, RecognizerRegistry, RecognizerResult
from presidio_analyzer import predefined_recognizers as predefined
from presidio_analyzer.nlp_engine import NlpArtifacts, NoOpNlpEngine
from transformers import AutoModelForTokenClassification

from reticent.errors import InputError
from reticent.identifiers.dates import MONTH_AND_YEAR, find_dates, possible_dates
from reticent.identifiers.patterns import staff_names
from reticent.identifiers.words import NOT_NAMES, TITLES, TOKEN, Span, fold_token
from reticent.models.devices import device_of
from reticent.models.loading import (
    load_tokenizer,
    load_weights,
    open_pretrained,
    require_all_weights,
)
from reticent.models.tokenizer import encode_plain, make_plain
from reticent.records.record import IdentifierKind

_PERSON = re.compile(
    r"([BIELSU]-)?(PER|PERSON|PATIENT|DOCTOR|STAFF|HCW|(FIRST|MIDDLE|LAST|GIVEN|SUR)?_?NAME)", re.IGNORECASE
)
_MIN_PROBABILITY = 0.3  # under a half, since a missed name costs more than a changed word
_WINDOW = 256  # tokens; a quarter of each window is also in the next
_CAPITALS = re.compile(r"\b[A-Z][A-Z'-]{1,40}(?:,? [A-Z][A-Z'-]{0,40}\b){1,3}(?![A-Z /]{0,40}:)")
# One name before such a noun is medicine's own: a Foley catheter, Parkinson's disease.
_EPONYM = re.compile(
    r"(?:['’]s?)? (?:(?:disease|syndrome|sign|test|reflex|maneuver|procedure|catheter|drain|tube|clamp"
    r"|retractor|needle|suture|stitch|incision|fracture|lymphoma|sarcoma|palsy|criteria|score|scale|stain"
    r"|position|ligament|fascia|pouch|cyst|node|ulcer|dressing|stent|blade|elevator|speculum|trocar|dilator"
    r"|monitor|protocol|cautery|splint|hook|wire|bag|valve|technique|repair|cannula|rongeur|tenaculum)s?"
    r"|forceps|scissors|esophagus|thyroiditis)\b",
    re.IGNORECASE,
)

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


class NerModel:
    """Finds people's names. Like every model, it is loaded from safetensors, and none of its code is run."""

    def __init__(self, name: str) -> None:
        with open_pretrained(name, None) as (folder, _, config):
            labels = config.id2label or {}
            self._person_labels = [int(at) for at, label in labels.items() if _PERSON.fullmatch(str(label))]
            if not self._person_labels:
                raise InputError("none of its labels stands for a person, as PER does")
            loaded = load_tokenizer(folder, config)
            network, lacking = load_weights(AutoModelForTokenClassification, folder, config, loaded)
            require_all_weights(lacking)
        self._network = network.to(device_of())
        self._tokenizer = loaded.backend_tokenizer
        make_plain(self._tokenizer)
        window = min(_WINDOW, getattr(config, "max_position_embeddings", _WINDOW) - 2)
        self._window_tokens = window - self._tokenizer.num_special_tokens_to_add(False)

    def names(self, text: str) -> Iterator[tuple[int, int]]:
        """The start and the end of each name."""
        if not any(map(str.isalpha, text)):
            return
        # A cased model seldom takes ALAN ABBOTT for a name. The length stays the same.
        mask = self._name_mask(_CAPITALS.sub(lambda run: run[0].title(), text))
        runs: list[list[re.Match[str]]] = []
        for word in TOKEN.finditer(text):
            if mask.find(1, *word.span()) < 0 or not _is_name_token(word[0]):
                continue
            if runs and text[runs[-1][-1].end() : word.start()] in ("", " ", "-", "'", "’", ". "):
                runs[-1].append(word)
            else:
                runs.append([word])
        for run in runs:
            if len(run) > 1 and run[-1][0] in ("s", "S") and text[run[-1].start() - 1] in "'’":
                run.pop()
            start, end = run[0].start(), run[-1].end()
            eponym = " " not in text[start:end] and _EPONYM.match(text, end)
            if not eponym and any(len(word[0]) > 1 or not word[0].isascii() for word in run):
                yield start, end

    @torch.inference_mode()
    def _name_mask(self, text: str) -> bytearray:
        """1 at each character that some window takes for part of a name.

        Windows go through the model one at a time, so that no text's result depends on another's padding.
        """
        mask = bytearray(len(text))
        whole = encode_plain(self._tokenizer, text)
        whole.truncate(self._window_tokens, stride=self._window_tokens // 4)
        for part in (whole, *whole.overflowing):
            window = self._tokenizer.post_process(part)
            logits = self._network(input_ids=torch.tensor([window.ids], device=self._network.device)).logits
            probabilities = logits[0].softmax(-1)[:, self._person_labels].sum(-1)
            if not probabilities.isfinite().all():
                raise InputError("the model of `data.ner_model` gives no numbers; get it again")
            for probability, (start, end) in zip(probabilities.tolist(), window.offsets, strict=True):
                # Such models learn labels on a word's first piece alone.
                if probability >= _MIN_PROBABILITY and not _inside_word(text, start):
                    mask[start:end] = b"\1" * (end - start)
        return mask


def _inside_word(text: str, at: int) -> bool:
    return at > 0 and TOKEN.fullmatch(text, at - 1, at + 1) is not None


def _is_name_token(word: str) -> bool:
    spelt = fold_token(word)
    return not word.isdigit() and spelt not in TITLES and spelt not in NOT_NAMES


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
    """The thorough detector: Presidio's recognizers and the NER model.

    It raises at once if the model cannot be loaded, so no text is de-identified without it.
    """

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
