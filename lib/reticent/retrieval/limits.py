"""How much may be asked of an index. docs/guide/retrieval.md states each of these."""

from collections.abc import Mapping, Sequence

from reticent.errors import InputError

MAX_K = 1000
MAX_QUERY = 4096  # characters
MAX_NAME = 1024  # characters of an id, a subject, a title or a group
MAX_GROUPS = 1000  # of one document
MAX_METADATA = 32  # keys of one document, or of one filter
MAX_METADATA_CHARACTERS = 4096  # in all, since each passage carries them
MAX_HITS_PER_CALL = 2000  # queries times k, in one gRPC message


def check_queries(queries: Sequence[str]) -> None:
    for number, query in enumerate(queries, 1):
        if not query.strip():
            raise InputError(f"query {number} is empty; write a question or some words")
        if len(query) > MAX_QUERY:
            raise InputError(f"query {number} passes the limit of {MAX_QUERY:,} characters; shorten it")
        check_unicode(query, f"query {number}")


def check_k(k: int, least: int = 1, most: int = MAX_K) -> None:
    if not least <= k <= most:
        raise InputError(f"k must be from {least} to {most:,}, not {k}")


def check_passage_tokens(tokens: int) -> int:
    if not 16 <= tokens <= 512:
        raise InputError(f"a passage may have 16 to 512 tokens, not {tokens}")
    return tokens


def check_metadata(metadata: Mapping[str, str]) -> None:
    texts = [*metadata, *metadata.values()]
    if not all(isinstance(text, str) for text in texts) or not all(map(str.strip, metadata)):
        raise InputError("each key of the metadata needs a name, and each value must be text")
    if len(metadata) > MAX_METADATA or sum(map(len, texts)) > MAX_METADATA_CHARACTERS:
        raise InputError(
            f"the metadata passes the limit of {MAX_METADATA} keys or {MAX_METADATA_CHARACTERS:,} characters"
        )
    check_unicode("".join(texts), "the metadata")


def check_unicode(text: str, what: str) -> None:
    try:
        text.encode()
    except UnicodeError:
        raise InputError(f"{what} is not valid Unicode; use a UTF-8 locale") from None
