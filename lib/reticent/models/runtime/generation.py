"""From rows of prompt tokens to text, in a batch or as a stream."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

from reticent.errors import InputError
from reticent.inference.decoding import Decoding, Piece, before_stop, settled
from reticent.models.causal import CausalModel
from reticent.models.padding import micro_batches
from reticent.models.runtime.decode_loop import (
    DecodeSteps,
    Sampler,
    beam_search,
    cached_steps,
    next_logits,
    uncached_steps,
)
from reticent.models.runtime.kv_cache_checks import can_cache_steps, can_share_prompts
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
            *_, tokens = _decode(model, tokenizer, batch, count, decoding)
        texts.update(zip(group, map(tokenizer.decode_continuation, batch, tokens), strict=True))
    return [before_stop(texts[i], decoding.stop) for i in range(len(rows))]


def stream_text(
    model: CausalModel,
    tokenizer: Tokenizer,
    row: Sequence[int],
    count: int,
    decoding: Decoding,
    inference_context: Callable[[], AbstractContextManager[None]],
) -> Iterator[Piece]:
    """`inference_context` locks the model. It is held a token at a time, so a slow reader blocks no one."""
    if decoding.beams > 1:
        raise InputError("beam search cannot be streamed; set beams to 1")

    def pieces() -> Iterator[Piece]:
        steps = _decode(model, tokenizer, [row], count, decoding)
        tokens: list[int] = []
        whole, sent = "", 0
        while True:
            with inference_context():
                so_far = next(steps, None)
            if so_far is None:
                break
            (tokens,) = so_far
            whole = tokenizer.decode_continuation(row, tokens)
            text = before_stop(whole, decoding.stop)
            if fresh := settled(text, decoding.stop)[sent:]:
                sent += len(fresh)
                yield Piece(fresh)
        text = before_stop(whole, decoding.stop)
        cut_short = len(tokens) == count and text == whole
        yield Piece(text[sent:], "length" if cut_short else "stop", len(row), len(tokens))

    return pieces()


def _steps(model: CausalModel, rows: Sequence[Sequence[int]], decoding: Decoding) -> DecodeSteps:
    # Beams reorder the cache, as shared prompts do.
    cached = can_cache_steps(model) and (decoding.beams == 1 or can_share_prompts(model))
    return (cached_steps if cached else uncached_steps)(model, rows)


def _decode(
    model: CausalModel, tokenizer: Tokenizer, rows: Sequence[Sequence[int]], count: int, decoding: Decoding
) -> Iterator[list[list[int]]]:
    """After each step, every row's new tokens so far. A row ends at the end token or a stop text."""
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
        yield tokens
        if step == count or not active:
            return
        states = steps.send(chosen)
