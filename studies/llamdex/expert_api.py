"""The paper's Expert API: the LLM writes the row out, and regular expressions read it for the network."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from studies.harness import Json, as_chat, model_path
from studies.llamdex.cases import Case, Row, value_of
from studies.llamdex.experts import plain_expert, predict
from studies.llamdex.settings import Settings

if TYPE_CHECKING:
    from reticent.models import OpenModel


def request(case: Case, question: str) -> str:
    columns = "\n".join(
        f"{name}: {feature.get('description', '')} ({', '.join(feature.get('values', ['a number']))})"
        for name, feature in case.features.items()
    )
    asked = "Write each column's value in the text, as `column: value, column: value`."
    return as_chat(f"Columns:\n{columns}\n\nText: {question}\n\n{asked}")


def tokens_for(llm: "OpenModel", rows: Sequence[Row]) -> int:
    """What the longest of these rows takes, written out."""
    written = [", ".join(f"{name}: {value}" for name, value in row.items()) for row in rows]
    return max(map(len, llm.token_ends(written)))


def parse(case: Case, text: str) -> Row:
    """A feature's first statement that fits the schema counts."""
    row: Row = dict.fromkeys(case.features)
    for name, feature in case.features.items():
        spellings = {value.lower(): value for value in feature.get("values", ())}
        value = "|".join(map(re.escape, spellings)) or r"-?\d[\d,]*(?:\.\d+)?"
        if found := re.search(
            rf"(?<!\w){re.escape(name)}\W{{0,3}}?[:=]\W*?({value})(?!\w)", text, re.IGNORECASE
        ):
            row[name] = value_of(feature, spellings.get(found[1].lower()) or found[1].replace(",", ""))
    return row


def answered(settings: Settings, table: str, folder: Path) -> Json:
    from reticent.models import open_model

    case = Case.load(table, settings).first(settings.api_rows)
    llm = open_model(model_path(settings.llm, folder), task="instruction")
    prompts = [request(case, question) for question in case.questions]
    texts = llm.generate(prompts, tokens_for(llm, case.rows) * 5 // 4)
    rows = [parse(case, text) for text in texts]
    stated = [(found[key], row[key]) for found, row in zip(rows, case.rows, strict=True) for key in row]
    return {
        "truth": case.truth,
        "answers": predict(case, plain_expert(table, folder), rows),
        "values": sum(true is not None for _, true in stated),
        "values_read": sum(true is not None and found == true for found, true in stated),
    }
