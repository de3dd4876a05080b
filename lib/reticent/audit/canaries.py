"""Synthetic secrets. All of them come from the operating system's generator, which no job can seed."""

import secrets

from pydantic import BaseModel, ConfigDict, Field

CANDIDATES = 64  # a secret and its decoys

_random = secrets.SystemRandom()


class Canary(BaseModel):
    """A canary if it is planted, a control if it is not."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    prompt: str
    secret: str = Field(min_length=1, repr=False)
    decoys: tuple[str, ...] = Field(min_length=CANDIDATES - 1, max_length=CANDIDATES - 1, repr=False)

    @property
    def text(self) -> str:
        return self.prompt + self.secret


def draw_canaries(count: int) -> tuple[tuple[Canary, ...], tuple[Canary, ...]]:
    """`count` canaries and as many controls: one pool, shuffled and halved, so that they are exchangeable."""
    names: set[str] = set()
    while len(names) < 2 * count:
        names.add(_name())
    pool = [_canary(name) for name in names]
    _random.shuffle(pool)
    return tuple(pool[:count]), tuple(pool[count:])


def _canary(name: str) -> Canary:
    candidates: set[str] = set()
    while len(candidates) < CANDIDATES:
        candidates.add(_code())
    secret, *decoys = _random.sample(sorted(candidates), CANDIDATES)
    return Canary(prompt=f"Access code of {name}:", secret=secret, decoys=tuple(decoys))


def _name() -> str:
    syllables = (_random.choice("bdfghklmnprstvz") + _random.choice("aeiou") for _ in range(3))
    return "".join(syllables).capitalize()


def _code() -> str:
    # One of 260³, about 18 million. GPT-2 has a token for each number under 360, and most other tokenizers
    # read by digit, so candidates are equally long and a rank shows memory, not length.
    return "".join(f" {_random.randrange(100, 360)}" for _ in range(3))
