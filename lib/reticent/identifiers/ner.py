"""People's names, as a transformers model for named-entity recognition finds them."""

import re
from collections.abc import Iterator

import torch
from transformers import AutoModelForTokenClassification

from reticent.errors import InputError
from reticent.identifiers.words import NOT_NAMES, TITLES, TOKEN, fold_token
from reticent.models.loading import device_of, load_tokenizer, load_weights, opened, require_whole
from reticent.models.tokenizer import encode_plain, make_plain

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


class NerModel:
    """Loaded as data, like every model: safetensors alone, and no code that came with it."""

    def __init__(self, name: str) -> None:
        with opened(name, None) as (folder, _, config):
            labels = config.id2label or {}
            self._person_labels = [int(at) for at, label in labels.items() if _PERSON.fullmatch(str(label))]
            if not self._person_labels:
                raise InputError("none of its labels stands for a person, as PER does")
            loaded = load_tokenizer(folder, config)
            network, lacking = load_weights(AutoModelForTokenClassification, folder, config, len(loaded))
            require_whole(lacking)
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
