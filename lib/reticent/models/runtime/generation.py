"""From rows of prompt tokens to text, in a batch or as a stream."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager

import torch

from reticent.errors import InputError
from reticent.inference.decoding import Decoding, Piece, Progress, TokenLogprob, before_stop, pieces_of
from reticent.models.causal import CausalModel
from reticent.models.padding import micro_batches
from reticent.models.runtime.decode_loop import (
    DecodeSteps,
    beam_search,
    cached_steps,
    next_logits,
    uncached_steps,
)
from reticent.models.runtime.kv_cache_checks import can_cache_steps, can_share_prompts
from reticent.models.runtime.sampling import Sampler, Token
from reticent.models.tokenizer import Tokenizer


def generate_texts(
    model: CausalModel, tokenizer: Tokenizer, rows: Sequence[Sequence[int]], count: int, decoding: Decoding
) -> list[str]:
    """Up to `count` tokens after each row. The caller has sole use of the model."""
    # Each step reads all the weights however few rows it has, so wide batches repay their padding.
    budget = 2 * model.micro_batch_tokens // decoding.beams
    texts: dict[int, str] = {}
    for group in micro_batches([len(row) - 1 + count for row in rows], budget, slack=budget):
        batch = [rows[i] for i in group]
        if decoding.beams > 1:
            tokens = beam_search(model, _steps(model, batch, decoding), count, tokenizer.end, decoding.beams)
        else:
            tokens = _decode(model, tokenizer, batch, count, decoding)
        texts.update(zip(group, map(tokenizer.decode_continuation, batch, tokens), strict=True))
    return [before_stop(texts[i], decoding.stop) for i in range(len(rows))]


def stream_text(
    model: CausalModel,
    tokenizer: Tokenizer,
    row: Sequence[int],
    count: int,
    decoding: Decoding,
    inference_context: Callable[[], AbstractContextManager[None]],
) -> Generator[Piece, None, None]:
    """`inference_context` locks the model. It is held a token at a time, so a slow reader blocks no one."""
    require_one_beam(decoding)

    def tokens() -> Iterator[Token]:
        with inference_context():
            steps, sampler = _steps(model, [row], decoding), Sampler([row], decoding)
            token = sampler.choose_one(next_logits(model, next(steps)))
        for made in range(1, count + 1):
            if token.number == tokenizer.end:
                return
            yield token
            if made < count:
                with inference_context():
                    states = steps.send(torch.tensor([token.number], device=model.device))
                    token = sampler.choose_one(next_logits(model, states))

    return pieces_of(progress_of(tokens(), tokenizer, row), len(row), count, decoding.stop)


def require_one_beam(decoding: Decoding) -> None:
    if decoding.beams > 1:
        raise InputError("beam search cannot be streamed; set beams to 1")


def progress_of(
    tokens: Iterable[Token | None], tokenizer: Tokenizer, row: Sequence[int]
) -> Iterator[Progress | None]:
    """The text after each token. None stays None."""
    numbers: list[int] = []
    for token in tokens:
        if token is None:
            yield None
        else:
            numbers.append(token.number)
            text = tokenizer.decode_continuation(row, numbers)
            yield Progress(text, len(numbers), spelled([token], tokenizer))


def spelled(tokens: Iterable[Token], tokenizer: Tokenizer) -> tuple[TokenLogprob, ...]:
    """Those tokens that have a log-probability."""
    return tuple(
        TokenLogprob(
            tokenizer.spelling(token.number),
            token.logprob,
            tuple(TokenLogprob(tokenizer.spelling(number), logprob) for number, logprob in token.top),
        )
        for token in tokens
        if token.logprob is not None
    )


def _steps(model: CausalModel, rows: Sequence[Sequence[int]], decoding: Decoding) -> DecodeSteps:
    # Beams reorder the cache, as shared prompts do.
    cached = can_cache_steps(model) and (decoding.beams == 1 or can_share_prompts(model))
    return (cached_steps if cached else uncached_steps)(model, rows)


def _decode(
    model: CausalModel, tokenizer: Tokenizer, rows: Sequence[Sequence[int]], count: int, decoding: Decoding
) -> list[list[int]]:
    """Every row's new tokens. A row ends at the end token or a stop text."""
    steps, sampler = _steps(model, rows, decoding), Sampler(rows, decoding)
    tokens: list[list[int]] = [[] for _ in rows]
    active = set(range(len(rows)))
    states = next(steps)
    for step in range(1, count + 1):
        chosen = sampler.choose(next_logits(model, states))
        for i, token in enumerate(chosen.tolist()):
            if token == tokenizer.end:
                active.discard(i)
            elif i in active:
                tokens[i].append(token)
                text = tokenizer.decode_continuation(rows[i], tokens[i]) if decoding.stop else ""
                if before_stop(text, decoding.stop) != text:
                    active.discard(i)
        if step == count or not active:
            break
        states = steps.send(chosen)
    return tokens
