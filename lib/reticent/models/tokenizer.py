"""The one way in which text becomes tokens, shared by training and the audit."""

from collections.abc import Sequence
from itertools import pairwise

import tokenizers

from reticent.errors import InputError


class Tokenizer:
    """Reads text as plain text: it adds no special token, and a string that spells one is not one."""

    def __init__(self, backend: tokenizers.Tokenizer, begin: int, end: int | None) -> None:
        make_plain(backend)
        backend.post_processor = None  # it would also trim spaces off the offsets
        self.backend = backend
        self.begin = begin  # precedes every sequence, so that its first token can be predicted
        self.end = end
        self.size: int = max(backend.get_vocab().values()) + 1

    def encode(self, text: str) -> list[int]:
        return list(self._encode(text).ids)

    def start(self, prompt: str) -> list[int]:
        """All that the model reads before it continues `prompt`."""
        return [self.begin, *self.encode(prompt)]

    def row(self, prompt: str, continuation: str) -> tuple[list[int], int]:
        """The tokens of the joined text, and the index of the first that ends after the prompt does."""
        encoding = self._encode(prompt + continuation)
        after = (i for i, (_, end) in enumerate(encoding.offsets) if end > len(prompt) or not prompt)
        return [self.begin, *encoding.ids], 1 + next(after, len(encoding))

    def ends(self, text: str) -> list[int]:
        """The character at which each token ends."""
        return [end for _, end in self._encode(text).offsets]

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The characters that each token covers."""
        return list(self._encode(text).offsets)

    def prefix(self, text: str, limit: int) -> str:
        """`text` if it has at most `limit` tokens, or else a strictly shorter prefix that has."""
        # Repeated, since a word that is cut can take more tokens than it did as part of the whole.
        while len(encoding := self._encode(text)) > limit:
            text = text[: min(encoding.offsets[limit][0], len(text) - 1)]
        return text

    def windows(self, text: str, limit: int) -> list[str]:
        """`text` cut where its sequences of `limit` tokens begin."""
        starts = [0, *(start for start, _ in self._encode(text).offsets[limit::limit])]
        pieces = (text[start:end] for start, end in pairwise([*starts, len(text)]))
        return [self.prefix(piece, limit) for piece in pieces]

    def decode_continuation(self, prompt: Sequence[int], continuation: Sequence[int]) -> str:
        # Decoded alone, a continuation loses its leading space under SentencePiece.
        before: str = self.backend.decode(list(prompt))
        whole: str = self.backend.decode([*prompt, *continuation])
        text = whole[len(before) :] if whole.startswith(before) else self.backend.decode(list(continuation))
        return self.answer_in(prompt, text)

    def answer_in(self, prompt: Sequence[int], text: str) -> str:
        """The part that a caller is given, of the text that the model wrote after `prompt`."""
        return text

    def spelling(self, token: int) -> str:
        """One token's text, with its leading space. A part of a character is U+FFFD."""
        before: str = self.backend.decode([self.begin], skip_special_tokens=False)
        whole: str = self.backend.decode([self.begin, token], skip_special_tokens=False)
        return whole.removeprefix(before)

    def _encode(self, text: str, backend: tokenizers.Tokenizer | None = None) -> tokenizers.Encoding:
        return encode_plain(backend or self.backend, text)


def make_plain(backend: tokenizers.Tokenizer) -> None:
    """It then neither pads, cuts nor samples, and a string that spells a special token is not one."""
    backend.no_padding()
    backend.no_truncation()
    backend.encode_special_tokens = True
    if isinstance(backend.model, tokenizers.models.BPE):
        backend.model.dropout = None


def encode_plain(backend: tokenizers.Tokenizer, text: str) -> tokenizers.Encoding:
    try:
        return backend.encode(text, add_special_tokens=False)
    except (TypeError, UnicodeError):
        raise InputError("a text is not valid Unicode; remove its unpaired surrogates") from None
