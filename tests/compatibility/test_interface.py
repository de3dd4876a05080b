"""Each release's commands, keys and public Python names still work."""

import json
from dataclasses import make_dataclass
from pathlib import Path
from typing import Annotated, Literal

import pytest
import typer
from pydantic import Field, create_model

from compatibility.interface import breaks, describe, describe_commands, describe_keys, describe_python

API_PAGE = Path(__file__).parents[2] / "docs/reference/python-api.md"
# A new index searches by `hybrid`, however it is made. A stored one keeps its method.
INTENDED = {"reticent.retrieval.Index.create: method had the default 'exact', and has 'hybrid'"}


def test_todays_interface_takes_in_the_releases(release):
    released = json.loads((release / "interface.json").read_text())
    assert {"reticent train", "job.training", "site policy.audit", "reticent.retrieval.Index"} <= set(
        released
    )
    assert set(breaks(released, describe(API_PAGE))) <= INTENDED


@pytest.mark.parametrize(
    ("today", "found"),
    [
        (lambda a, b=1, c=2, *, d=3: None, []),
        (lambda a=0, b=1: None, []),
        (lambda a: None, ["b was removed"]),
        (lambda a, c=1: None, ["b was removed"]),
        (lambda a, c=2, b=1: None, ["b had the position 1, and has 2"]),
        (lambda a, *, b=1: None, ["b had the position 1, and has none"]),
        (lambda a, /, b=1: None, ["a no longer accepts a keyword"]),
        (lambda a, b=2: None, ["b had the default 1, and has 2"]),
        (lambda a, b=1, *, c: None, ["c is newly required"]),
    ],
)
def test_a_function_may_only_gain_optional_parameters(today, found):
    old = describe_python("f", lambda a, b=1: None)
    assert breaks(old, describe_python("f", today)) == [f"f: {one}" for one in found]


def test_a_class_keeps_its_methods_and_the_order_of_its_fields():
    old = make_dataclass("Hit", ["id", "text"], namespace={"close": lambda self: None})
    assert breaks(
        describe_python("Hit", old), describe_python("Hit", make_dataclass("Hit", ["text", "id"]))
    ) == [
        "Hit: close was removed",
        "Hit(): id had the position 0, and has 1",
        "Hit(): text had the position 1, and has 0",
        "Hit.close: removed",
    ]


def test_a_command_may_only_gain_optional_flags():
    def command(function):
        app = typer.Typer(add_completion=False)
        app.command()(function)
        return describe_commands("run", app)

    def old(job: Path, data: Path, k: int = 5, text: str = ""): ...
    def wider(job: Path, data: Path, k: int = 5, text: str = "", fast: bool = False): ...
    def broken(data: Path, job: Path, k: Annotated[bool, typer.Option("--k")], column: str = ""): ...

    assert breaks(command(old), command(wider)) == []
    assert breaks(command(old), command(broken)) == [
        "run: --k is newly required",
        "run: --k had the default 5, and has none",
        "run: --k no longer accepts int",
        "run: --text was removed",
        "run: DATA had the position 1, and has 0",
        "run: JOB had the position 0, and has 1",
    ]


def test_settings_may_change_their_defaults_and_may_not_narrow():
    def policy(**keys):
        audit = create_model("Audit", **keys)
        return describe_keys("policy", create_model("Policy", audits=(dict[str, audit], {})))

    old = policy(
        canaries=(int, Field(100, le=5000)), unit=(Literal["record", "subject"], "record"), on=(bool, True)
    )
    wider = policy(canaries=(int | None, 200), unit=(str, "subject"), on=(bool, False), more=(int, 0))
    narrower = policy(canaries=(int, Field(100, le=500)), unit=(Literal["record"], "record"), more=(int, ...))
    assert breaks(old, wider) == []
    assert breaks(old, narrower) == [
        "policy.audits.*: canaries must now be at most 500",
        "policy.audits.*: more is newly required",
        "policy.audits.*: on was removed",
        "policy.audits.*: unit no longer accepts =subject",
    ]
