"""People's names, as a transformers model for named-entity recognition finds them."""

import re
from collections.abc import Iterator

import torch
from transformers import AutoModelForTokenClassification

from reticent.errors import InputError
from reticent.identifiers.words import NOT_NAMES, TITLES, TOKEN, plain
from reticent.models.loading import device_of, load_tokenizer, load_weights, opened, require_whole
from reticent.models.tokenizer import encode_plain, make_plain

_PERSON = re.compile(
    r"([BIELSU]-)?(PER|PERSON|PATIENT|DOCTOR|STAFF|HCW|(FIRST|MIDDLE|LAST|GIVEN|SUR)?_?NAME)", re.IGNORECASE
)
_LEAST_CHANCE = 0.3  # under a half, since a missed name costs more than a changed word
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


class NameModel:
    """Loaded as data, like every model: safetensors alone, and no code that came with it."""

    def __init__(self, name: str) -> None:
        with opened(name, None) as (folder, _, config):
            labels = config.id2label or {}
            self._people = [int(at) for at, label in labels.items() if _PERSON.fullmatch(str(label))]
            if not self._people:
                raise InputError("none of its labels stands for a person, as PER does")
            loaded = load_tokenizer(folder, config)
            network, lacking = load_weights(AutoModelForTokenClassification, folder, config, len(loaded))
            require_whole(lacking)
        self._network = network.to(device_of())
        self._tokenizer = loaded.backend_tokenizer
        make_plain(self._tokenizer)
        window = min(_WINDOW, getattr(config, "max_position_embeddings", _WINDOW) - 2)
        self._room = window - self._tokenizer.num_special_tokens_to_add(False)

    def names(self, text: str) -> Iterator[tuple[int, int]]:
        """The start and the end of each name."""
        if not any(map(str.isalpha, text)):
            return
        # A cased model seldom takes ALAN ABBOTT for a name. The length stays the same.
        marked = self._marked(_CAPITALS.sub(lambda run: run[0].title(), text))
        runs: list[list[re.Match[str]]] = []
        for word in TOKEN.finditer(text):
            if marked.find(1, *word.span()) < 0 or not _may_be_name(word[0]):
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
    def _marked(self, text: str) -> bytearray:
        """1 at each character that some window takes for part of a name.

        Windows go through the model one at a time, so that no text's result depends on another's padding.
        """
        marked = bytearray(len(text))
        whole = encode_plain(self._tokenizer, text)
        whole.truncate(self._room, stride=self._room // 4)
        for part in (whole, *whole.overflowing):
            window = self._tokenizer.post_process(part)
            logits = self._network(input_ids=torch.tensor([window.ids], device=self._network.device)).logits
            chances = logits[0].softmax(-1)[:, self._people].sum(-1)
            if not chances.isfinite().all():
                raise InputError("the model of `data.ner_model` gives no numbers; get it again")
            for chance, (start, end) in zip(chances.tolist(), window.offsets, strict=True):
                # Such models learn labels on a word's first piece alone.
                if chance >= _LEAST_CHANCE and not _inside_word(text, start):
                    marked[start:end] = b"\1" * (end - start)
        return marked


def _inside_word(text: str, at: int) -> bool:
    return at > 0 and TOKEN.fullmatch(text, at - 1, at + 1) is not None


def _may_be_name(word: str) -> bool:
    spelt = plain(word)
    return not word.isdigit() and spelt not in TITLES and spelt not in NOT_NAMES
