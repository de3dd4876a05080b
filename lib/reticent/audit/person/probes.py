"""Each person's own secrets, as the auditor gets them. They are real, and never leave the site."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from reticent.records.record import Identifier, IdentifierKind

# A `passage` is text that only this person's records hold, and repeat. A `link` is a word that most of their
# records hold and most people's do not, such as a diagnosis: the secret is that it goes with their name.
SecretKind = IdentifierKind | Literal["passage", "link"]


class _Private(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class Context(_Private):
    """What a model reads before a secret."""

    prompt: str = Field(repr=False)  # in the task's form
    gap: str = Field("", repr=False)  # the white space between the two, which a tokenizer joins to the secret


class Secret(_Private):
    """One thing that a model must not know about a person."""

    kind: SecretKind
    value: str = Field(min_length=1, repr=False)
    copies: int = Field(repr=False)  # in this person's records
    contexts: tuple[Context, ...] = Field(min_length=1, repr=False)
    identity: tuple[Identifier, ...] = Field((), repr=False)  # of a link: the identifiers in its contexts


class Person(_Private):
    """A person's secrets, the most telling first."""

    name: str = Field(repr=False)  # as the site's own report may give it
    secrets: tuple[Secret, ...] = Field(min_length=1, repr=False)


class PeopleProbes(_Private):
    """The people who were trained on, the worst off first, and held-out people as their controls."""

    members: tuple[Person, ...] = Field((), repr=False)
    controls: tuple[Person, ...] = Field((), repr=False)
    with_secrets: int = 0  # of those who were trained on, whether or not they are probed
