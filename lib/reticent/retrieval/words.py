"""The words of a text, by Unicode's definition of a word character (UTS #18), and their Snowball stems."""

import re

import regex
import Stemmer

from reticent.errors import InputError
from reticent.normalization import fold

UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese: a character is a word
NO_STEMMING = "none"

# `\w` takes in vowel signs and other marks. A full stop or a comma parts words, but not a number's digits.
_LETTER = rf"[\w--[_{UNSPACED}]]"
WORD = regex.compile(rf"[{UNSPACED}]\p{{M}}*|{_LETTER}+(?:(?<=\d)[.,]\d{_LETTER}*)*", regex.V1)
SENTENCE_END = re.compile(r"""(?<!\b[A-Z])(?<!\b[DM][rs])(?<!\bMrs)[.!?।]["'”’)]*(?=\s+[^\sa-z])|[。！？]""")


def check_language(language: str) -> str:
    if language != NO_STEMMING and language not in Stemmer.algorithms():
        offered = ", ".join((NO_STEMMING, *Stemmer.algorithms()))
        raise InputError(f"there is no stemmer for that language; choose one of {offered}")
    return language


def terms(text: str, language: str = NO_STEMMING) -> list[str]:
    words: list[str] = WORD.findall(fold(text))
    if language == NO_STEMMING:
        return words
    # One for each call, since a stemmer is not safe between threads, and its cache would outlast an erasure.
    return list(Stemmer.Stemmer(language, 0).stemWords(words))
