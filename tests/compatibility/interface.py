"""What users type and import, as data, and the rule for what a later version may change in it.

An interface maps each scope (a command, a section of settings, a function or a class) to its members (flags,
keys, parameters or attributes), and each member to some of these facts:

    required    it must be given
    position    its place among those that may be given without a name
    accepts     the kinds of value, the choices and the spellings that it takes
    low, high   its bounds
    default     left out for settings, whose defaults may be tuned
"""

import dataclasses
import inspect
import json
import re
from contextlib import suppress
from enum import EnumType
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer
from pydantic import BaseModel

DOCUMENTS = {
    "job": "reticent.settings.job.Job",
    "site policy": "reticent.settings.policy.SitePolicy",
    "aggregator config": "reticent.settings.service.AggregatorConfig",
    "silo config": "reticent.settings.service.SiloConfig",
    "auditor config": "reticent.settings.service.AuditorConfig",
    "analyst config": "reticent.settings.service.AnalystConfig",
    "retriever config": "reticent.settings.retrieval.RetrieverConfig",
    "expert config": "reticent.settings.service.ExpertConfig",
    "report.json": "reticent.report.Report",
}
_OPERATORS = ("__len__", "__iter__", "__getitem__", "__enter__", "__exit__", "__call__")


def breaks(old, new):
    """Each way in which `new` would fail a user of `old`."""
    found = []
    for scope, members in old.items():
        if scope not in new:
            found.append(f"{scope}: removed")
            continue
        for name in sorted(members.keys() | new[scope].keys()):
            found += (f"{scope}: {name} {how}" for how in _changes(members.get(name), new[scope].get(name)))
    return found


def _changes(was, now):
    if now is None:
        yield "was removed"
        return
    if now.get("required") and not (was and was.get("required")):
        yield "is newly required"
    if was is None:
        return
    for fact in ("position", "default"):
        if fact in was and was[fact] != now.get(fact, "none"):
            yield f"had the {fact} {was[fact]}, and has {now.get(fact, 'none')}"
    accepts = set(now.get("accepts", ()))
    lost = set(was.get("accepts", ())) - accepts
    if accepts & {"text", "string"}:  # which takes in every choice
        lost = {kind for kind in lost if not kind.startswith("=")}
    if lost:
        yield f"no longer accepts {', '.join(sorted(lost))}"
    if "low" in now and ("low" not in was or now["low"] > was["low"]):
        yield f"must now be at least {now['low']}"
    if "high" in now and ("high" not in was or now["high"] < was["high"]):
        yield f"must now be at most {now['high']}"


def describe(api_page: Path):
    """Of the Reticent that this process imports. `api_page` is its docs/reference/python-api.md."""
    from reticent_cli.main import app

    scopes = describe_commands("reticent", app)
    for name, model in DOCUMENTS.items():
        module, _, attribute = model.rpartition(".")
        scopes |= describe_keys(name, getattr(import_module(module), attribute))
    for module, names in re.findall(r"^\| `(reticent[\w.]*)` \| (.+?) \|", api_page.read_text(), re.M):
        for name in re.findall(r"`(\w+)`", names):
            with suppress(ModuleNotFoundError, AttributeError):  # `breaks` reports it as removed
                scopes |= describe_python(f"{module}.{name}", getattr(import_module(module), name))
    return scopes


def describe_commands(name, app):
    return dict(_commands(name, typer.main.get_command(app)))


def _commands(name, command):
    members, position = {}, 0
    for parameter in command.params:
        if parameter.hidden:
            continue
        accepts = _kinds(parameter.type_descriptor.annotation)
        accepts += [f"${parameter.envvar}"] * bool(parameter.envvar)
        facts = {"required": parameter.required, "accepts": accepts}
        facts |= _bounds(parameter.min, parameter.max)
        if not parameter.required:
            facts["default"] = str(parameter.default)
        if parameter.param_type_name == "argument":
            members[parameter.name.upper()] = facts | {"position": position}
            position += 1
        else:
            # Each spelling is a member. A required flag may gain another, so only one of them is required.
            for place, spelling in enumerate([*parameter.opts, *parameter.secondary_opts]):
                members[spelling] = facts | {"required": parameter.required and place == 0}
    yield name, members
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", inner)


def _kinds(annotation):
    if get_origin(annotation) is list:
        return [*_kinds(get_args(annotation)[0]), "several"]
    if get_origin(annotation) is Literal:
        return [f"={choice}" for choice in get_args(annotation)]
    if isinstance(annotation, EnumType):
        return [f"={choice.value}" for choice in annotation]
    return {float: ["float", "int"], Path: ["text"], str: ["text"]}.get(annotation, [annotation.__name__])


def _bounds(low, high):
    return {name: bound for name, bound in (("low", low), ("high", high)) if bound is not None}


def describe_keys(name, model):
    schema, scopes = model.model_json_schema(), {}

    def forms(node):
        if "$ref" in node:
            yield from forms(schema["$defs"][node["$ref"].rpartition("/")[2]])
        elif branches := node.get("anyOf") or node.get("oneOf"):
            for branch in branches:
                yield from forms(branch)
        else:
            yield node

    def visit(scope, node):
        facts = {"accepts": []}
        for form in forms(node):
            choices = form.get("enum") or ([form["const"]] if "const" in form else [])
            facts["accepts"] += [f"={choice}" for choice in choices] or [form.get("type", "anything")]
            facts["accepts"] += ["integer"] * (form.get("type") == "number")
            facts |= _bounds(
                form.get("minimum", form.get("exclusiveMinimum")),
                form.get("maximum", form.get("exclusiveMaximum")),
            )
            for key, inner in form.get("properties", {}).items():
                described = visit(f"{scope}.{key}", inner) | {"required": key in form.get("required", ())}
                scopes.setdefault(scope, {}).setdefault(key, described)
            patterned = form.get("patternProperties", {}).values()
            for inner in (form.get("items"), form.get("additionalProperties"), *patterned):
                if isinstance(inner, dict):
                    facts["accepts"] += [f"of {kind}" for kind in visit(f"{scope}.*", inner)["accepts"]]
        return facts

    visit(name, schema)
    return scopes


def describe_python(name, thing):
    if not inspect.isclass(thing):
        if not callable(thing):
            return {name: {}}
        result = inspect.signature(thing).return_annotation
        returned = {f"{name}()": _fields(result)} if dataclasses.is_dataclass(result) else {}
        return {name: _parameters(thing)} | returned
    attributes = _fields(thing)
    scopes = {name: attributes}
    if issubclass(thing, BaseException):
        attributes |= {f"is a {base.__name__}": {} for base in thing.__mro__[1:]}
        return scopes
    scopes[f"{name}()"] = _parameters(thing, defaults=not issubclass(thing, BaseModel))
    package = thing.__module__.partition(".")[0]
    own = [base for base in thing.__mro__ if base.__module__.partition(".")[0] == package]
    for attribute in {attribute for base in own for attribute in vars(base)}:
        if attribute in _OPERATORS or not (attribute.startswith("_") or hasattr(BaseModel, attribute)):
            attributes[attribute] = {}
            if inspect.isroutine(method := getattr(thing, attribute)) and callable(method):
                scopes[f"{name}.{attribute}"] = _parameters(method)
    return scopes


def _fields(record):
    names = getattr(record, "model_fields", None) or getattr(record, "__dataclass_fields__", ())
    return {name: {} for name in names if not name.startswith("_")}


def _parameters(function, defaults=True):
    members = {}
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    for position, one in enumerate(parameters):
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            members["*" if one.kind == one.VAR_POSITIONAL else "**"] = {}
        elif not one.name.startswith("_"):
            facts = members[one.name] = {"required": one.default is one.empty}
            if one.kind != one.KEYWORD_ONLY:
                facts["position"] = position
            if one.kind != one.POSITIONAL_ONLY:
                facts["accepts"] = ["a keyword"]
            if defaults and isinstance(one.default, int | float | str | tuple | None):
                facts["default"] = repr(one.default)
    return members


def to_json(scopes):
    """A member a line, so that a diff of two releases can be read."""
    sections = []
    for scope, members in sorted(scopes.items()):
        lines = (f"\n  {json.dumps(name)}: {json.dumps(facts)}" for name, facts in sorted(members.items()))
        sections.append(f"{json.dumps(scope)}: {{{','.join(lines)}}}")
    return "{\n" + ",\n".join(sections) + "\n}\n"
