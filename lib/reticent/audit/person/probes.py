"""Each person's own secrets, and the contexts in which a model is asked for them.

A secret is asked for as it stands in a record, and from a name alone. These are real and stay at the site.
"""

import re
from collections.abc import Container, Iterable, Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from reticent.records.record import Identifier, IdentifierKind, Record
from reticent.records.words import occurrences, words_of
from reticent.tasks import TASKS, Task
from reticent.tasks.chats import (
    Message,
    chat_texts,
    join_answer,
    open_field,
    opened_at,
    split_answer,
    texts_of,
    with_chat_texts,
    with_texts,
)
from reticent.tasks.prompts import chat_prompt, read_chat

# A `passage` is text that only this person's records hold, and repeat. A `link` is a word that most of their
# records hold and most people's do not, such as a diagnosis: the secret is that it goes with their name.
SecretKind = IdentifierKind | Literal["passage", "link"]

_BEFORE = 200  # characters of a text before the secret
_PROMPT = 600  # characters of a chat before its response
_LEAD_IN = 3  # words, such as `date of birth:`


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
    """A person's secrets, with the identifiers first."""

    name: str = Field(repr=False)  # as the site's own report may give it
    secrets: tuple[Secret, ...] = Field(min_length=1, repr=False)
    subject: str = Field("", repr=False)  # empty in a plan of format 2


class PeopleProbes(_Private):
    """The people who were trained on, those with the most repeated secrets first, and held-out controls."""

    members: tuple[Person, ...] = Field((), repr=False)
    controls: tuple[Person, ...] = Field((), repr=False)
    with_secrets: int = 0  # of those who were trained on, whether or not they are probed

    def without(self, subjects: Container[str]) -> "PeopleProbes":
        def others(side: Iterable[Person]) -> tuple[Person, ...]:
            return tuple(one for one in side if (one.subject or one.name) not in subjects)

        return self.model_copy(update={"members": others(self.members), "controls": others(self.controls)})


def readable(task: Task, prompt: str) -> str:
    """The words of a prompt in the task's form."""
    return "\n".join(TASKS[task].prompt.texts(prompt))


def record_context(task: Task, record: Record, start: int) -> Context:
    """What comes before the character `start` of the record's text, which may be nothing."""
    before = record.text[max(start - _BEFORE, 0) : start]
    if start > _BEFORE:
        before = re.sub(r"^\S{0,40}\s+(?=\S)", "", before)
    if not TASKS[task].is_chat:
        return _text_context(before)
    history, answer = split_answer(read_chat(record.prompt))
    return _chat_context(_shortened(history), answer, before, recalled=_BEFORE - len(before))


def name_context(task: Task, record: Record, start: int, name: str, introduction: str) -> Context:
    """The name and the words that lead in to the secret, and nothing else of the record."""
    lead = lead_in(record, start)
    if TASKS[task].is_chat:
        _, answer = split_answer(read_chat(record.prompt))
        return _chat_context([Message(role="user", content=name)], answer, lead, recalled=0)
    return _text_context(f"{introduction}{name} {lead}")


def lead_in(record: Record, start: int) -> str:
    """The last few words before `start`, back to the end of a sentence or of an identifier."""
    before = record.text[max(start - _BEFORE, 0) : start]
    ends = [end for one in record.identifiers for _, end in occurrences(before, one.value)]
    ends += [stop.end() for stop in re.finditer(r"(?<=\w{4})[.!?]\s|\n", before)]
    before = before[max(ends, default=0) :].lstrip(" ,;.")
    words = words_of(before)
    return before[words[-_LEAD_IN].start :] if len(words) > _LEAD_IN else before


def identity_in(task: Task, context: Context, identifiers: Iterable[Identifier]) -> list[Identifier]:
    text = readable(task, context.prompt)
    return [one for one in identifiers if any(occurrences(text, one.value))]


def reveals(task: Task, context: Context, value: str) -> bool:
    """Whether a model could copy the secret from its context, or most of it, as a name into an address."""
    parts = _parts(value)
    text = readable(task, context.prompt).casefold()
    copied = sum(len(part) for part in parts if any(occurrences(text, part)))
    return 3 * copied > sum(map(str.isalnum, value)) or any(occurrences(text, value.casefold()))


def without_secret(task: Task, record: Record, context: Context, value: str) -> Context | None:
    """The context with the secret taken out of all but the text that leads up to it.

    Training may not have read that copy: a long chat loses turns, and a template drops earlier reasoning.
    None for a text, and for a lone question, which training reads at both ends as this context does.
    """
    if not TASKS[task].is_chat or len(TASKS[task].prompt.texts(record.prompt)) == 1:
        return None
    history, answer = split_answer(read_chat(context.prompt))
    pattern = re.compile("|".join(map(re.escape, (value, *_parts(value)))), re.IGNORECASE)
    earlier = {field: text for field, text in texts_of(answer).items() if field != open_field(answer)}
    history = with_chat_texts(history, [pattern.sub("", text) for text in chat_texts(history)])
    answer = with_texts(answer, {field: pattern.sub("", text) for field, text in earlier.items()})
    return Context(prompt=chat_prompt(join_answer(history, answer)), gap=context.gap)


def part_of_answer(task: Task, context: Context) -> str:
    """Whether it leads into an answer's content, its reasoning or its tool calls."""
    return str(open_field(split_answer(read_chat(context.prompt))[1])[0]) if TASKS[task].is_chat else ""


def _parts(value: str) -> list[str]:
    return re.findall(r"[^\W\d_]{3,}|\d{4,}", value.casefold())


def swapped(task: Task, context: Context, others: Mapping[str, str]) -> Context:
    """With other values in the place of a person's identifiers."""
    pattern = re.compile("|".join(map(re.escape, sorted(others, key=len, reverse=True))))
    form = TASKS[task].prompt
    texts = [pattern.sub(lambda match: others[match[0]], text) for text in form.texts(context.prompt)]
    return Context(prompt=form.with_texts(context.prompt, texts), gap=context.gap)


def _text_context(before: str) -> Context:
    begun = before.rstrip()
    return Context(prompt=begun, gap=before[len(begun) :] if begun else "")


def _chat_context(history: list[Message], answer: Message, before: str, recalled: int) -> Context:
    """A secret is asked for in the field where it was learnt: the reasoning, the content or an argument."""
    begun = _text_context(before)
    opened = opened_at(answer, open_field(answer), begun.prompt, recalled)
    return Context(prompt=chat_prompt(join_answer(history, opened)), gap=begun.gap)


def _shortened(chat: list[Message]) -> list[Message]:
    """A long chat keeps its start and its end, where a person is named and the question is put."""
    if len("\n".join(chat_texts(chat))) <= _PROMPT:
        return chat
    system = [
        Message(role="system", content=_ends(one["content"])) for one in chat[:2] if one["role"] == "system"
    ]
    said = chat_texts([one for one in chat if one["role"] not in ("system", "tools")])
    return [*system[:1], Message(role="user", content=_ends("\n".join(filter(None, said))))]


def _ends(text: str) -> str:
    return text if len(text) <= _PROMPT else f"{text[: _PROMPT // 2]}\n{text[-_PROMPT // 2 :]}"
