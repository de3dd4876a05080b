"""The contributors' page names only code and tests that exist, and covers every layer and promise."""

import re
import tomllib

from manual.pages import DOCS, ROOT, prose, rows, sections, spans

TEXT = (DOCS / "contributing.md").read_text()


def source(path):
    (found,) = [one for one in (ROOT / path, ROOT / "lib/reticent" / path) if one.exists()]
    return found


def defines(path, name):
    return re.search(rf"(?m)^\s*(def |class )?{name}\b ?[(:=]", source(path).read_text())


def test_every_path_and_name_exists():
    for span in spans(TEXT):
        path, _, test = span.partition("::")
        if re.fullmatch(r"[a-z_]+/[\w/.]*", path):
            assert source(path) and (not test or defines(path, test)), span
    for first, second, path in re.findall(r"`(\w+)`(?: and `(\w+)`)? in\s`([\w/]+\.py)`", prose(TEXT)):
        assert all(defines(path, name) for name in (first, second) if name), (first, path)


def test_every_promise_has_code_and_a_test():
    promises, own = sections((DOCS / "security/threat-model.md").read_text()), sections(TEXT)
    for promise in list(promises)[1:]:
        parts = list(rows(own[promise], "Part", "Code", "Test"))
        assert parts and all(".py`" in code and "::test_" in test for _, code, test in parts), promise


def test_the_layers_are_those_that_lint_holds():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (held,) = [contract["layers"] for contract in contracts if contract.get("exhaustive")]
    assert [" | ".join(spans(packages)) for packages, _ in rows(TEXT, "Packages")] == held
