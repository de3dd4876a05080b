"""A schema as a tool that any LLM can call, and the row that such a call holds."""

import re
from collections.abc import Mapping
from datetime import date
from typing import Any

from reticent.errors import InputError
from reticent.normalization import match_name
from reticent.records.formatters import match_value
from reticent.records.schema_rows import is_coded
from reticent.settings.schema import Feature, Schema, in_years

_TRUTHS = {True: ("true", "yes", "y", "1"), False: ("false", "no", "n", "0")}


def tool_definition(schema: Schema) -> dict[str, Any]:
    """In OpenAI's function format."""
    label, keys = schema.label, _parameter_names(schema)
    about = schema.description or label.description or label.name
    return {
        "type": "function",
        "function": {
            "name": schema.name,
            "description": f"For one case, predicts: {about}. Gives the probability of each value of "
            f"{label.name} ({', '.join(label.values)}). Leave out what is not known, and do not guess it.",
            "parameters": {
                "type": "object",
                "properties": {keys[name]: _parameter(name, one) for name, one in schema.features.items()},
                "required": [keys[name] for name, one in schema.features.items() if one.required],
                "additionalProperties": False,
            },
        },
    }


def row_of(schema: Schema, arguments: Mapping[str, object]) -> dict[str, float | str | None]:
    """Every feature's value. An error names the feature, and never quotes what was sent."""
    names = {key: name for name, key in _parameter_names(schema).items()}
    row: dict[str, float | str | None] = {}
    for key, value in arguments.items():
        if (name := names.get(key) or match_name(key, schema.features)) is None:
            raise InputError(f"the row has a key that is no feature; the features are: {', '.join(names)}")
        if name in row:
            raise InputError(f"the row gives `{name}` twice; give it once")
        row[name] = _value(name, schema.features[name], value)
    return dict.fromkeys(schema.features) | row


def _parameter_names(schema: Schema) -> dict[str, str]:
    """Some LLM services refuse a parameter whose name has a space or a slash."""
    keys: dict[str, str] = {}
    for name in schema.features:
        key = re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[:56]
        while key != name and (key in schema.features or key in keys.values()):
            key += str(len(keys))
        keys[name] = key
    return keys


def _parameter(name: str, feature: Feature) -> dict[str, Any]:
    about = feature.description or name
    if feature.type == "category":
        meanings = (f"{value}: {', '.join(words)}" for value, words in feature.synonyms.items())
        return {"type": "string", "enum": list(feature.values), "description": "; ".join([about, *meanings])}
    if feature.type == "date":
        return {"type": "string", "format": "date", "description": about}
    return {
        "type": "number",
        "minimum": feature.bounds[0],
        "maximum": feature.bounds[1],
        "description": about,
    }


def _value(name: str, feature: Feature, value: object) -> float | str | None:
    if value is None or value == "":
        return None
    text = f"{value:.15g}" if isinstance(value, float) else str(value).strip()
    if is_coded(text, feature):
        return None
    if feature.type == "category":
        for spelling in _TRUTHS[value] if isinstance(value, bool) else [text]:
            if found := match_value(spelling[:200], feature.values):
                return found
        raise InputError(f"`{name}` must be one of: {', '.join(feature.values)}")
    if re.fullmatch(r"[-+]?[0-9]{1,20}(\.[0-9]{1,20})?(e[-+]?[0-9]{1,2})?", text):
        return float(text)
    if feature.type == "number":
        raise InputError(f"`{name}` must be a number, with no unit")
    try:
        return in_years(date.fromisoformat(text))
    except ValueError:
        raise InputError(f"`{name}` must be a date such as 2021-07-03, or a year") from None
