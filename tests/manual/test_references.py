"""The reference pages name all that the code has, and nothing that it lacks."""

import ast
import re
import shlex
from importlib import import_module
from typing import get_args, get_origin

import pytest
import typer
import yaml
from pydantic import BaseModel, TypeAdapter

from manual.pages import DOCS, PAGES, ROOT, blocks, code_words, follow, links, rows, shell_commands, spans
from reticent.settings.job import Job
from reticent.settings.loader import parse_settings
from reticent.settings.policy import SitePolicy
from reticent_cli.main import app

COMMANDS_PAGE = DOCS / "reference/commands.md"
INTERNAL_KEYS = {"datasets.NAME.dealt"}  # set by a local run, on its own copy of the records


def flags_by_command(command, words=()):
    if not hasattr(command, "commands"):
        options = [one for one in command.params if one.param_type_name == "option" and not one.hidden]
        return {" ".join(words): {flag for one in options for flag in (*one.opts, *one.secondary_opts)}}
    shown = {name: one for name, one in command.commands.items() if not one.hidden}
    return {k: v for name, one in shown.items() for k, v in flags_by_command(one, (*words, name)).items()}


FLAGS = flags_by_command(typer.main.get_command(app))


def test_every_command_is_listed_with_exactly_its_flags():
    text = COMMANDS_PAGE.read_text()
    (shared,) = [meaning for flag, meaning in rows(text, "Flag") if flag == "file flags"]
    file_flags = {word for link in links(shared) for word in code_words(follow(COMMANDS_PAGE, link))}
    listed = {
        re.match(r"`([a-z][a-z -]*[a-z])", usage)[1]: flags
        for usage, _, flags in rows(text, "Command", "Does", "Flags")
    }
    assert set(listed) == set(FLAGS)
    for name, cell in listed.items():
        assert ("file flags" in cell) == ("--encoding" in FLAGS[name]), name
        assert set(spans(cell)) == FLAGS[name] - (file_flags if "file flags" in cell else set()), name


def test_every_flag_is_explained_or_shown_outside_that_list():
    texts = [page.read_text() for page in PAGES if page != COMMANDS_PAGE]
    texts += [flag for flag, _ in rows(COMMANDS_PAGE.read_text(), "Flag")]
    assert set().union(*FLAGS.values()) - set().union(*map(code_words, texts)) == set()


def test_every_variable_that_the_code_reads_is_listed():
    sources = [path for folder in ("lib", "services", "cli") for path in (ROOT / folder).rglob("*.py")]
    read = {name for path in sources for name in re.findall(r"\bRETICENT_[A-Z_]+", path.read_text())}
    listed = {name for row in rows(COMMANDS_PAGE.read_text(), "Variable") for name in spans(row[0])}
    assert read == {name for name in listed if name.startswith("RETICENT_")}


def keys_of(model, prefix=""):
    """Each key that holds a value, by its dotted path, with NAME where the user names an entry."""
    for name, field in model.model_fields.items():
        path, kind = prefix + (field.alias or name), field.annotation
        inner = [
            one for one in (kind, *get_args(kind)) if isinstance(one, type) and issubclass(one, BaseModel)
        ]
        if inner:
            yield from keys_of(inner[0], f"{path}.NAME." if get_origin(kind) is dict else f"{path}.")
        else:
            yield path, field


@pytest.mark.parametrize(("name", "model"), [("job.md", Job), ("site-policy.md", SitePolicy)])
def test_every_key_has_a_row_with_its_default_or_is_on_the_linked_page(name, model):
    page, fields = DOCS / "reference" / name, dict(keys_of(model))
    text, missing = page.read_text(), set(fields) - INTERNAL_KEYS
    for key, default, _ in rows(text, "Key", "Default"):
        field = fields[key.strip("`")]
        missing.remove(key.strip("`"))
        if default:
            written = TypeAdapter(field.annotation).validate_python(yaml.safe_load(default.strip("`")))
            assert written == field.default, key
        else:
            assert field.is_required() or not field.default, key
    for section, where in rows(text, "Section", "Keys"):
        inside = {key for key in missing if key.startswith(section.strip("`") + ".")}
        assert inside, section
        words = set().union(*(code_words(follow(page, link)) for link in links(where)))
        words |= {word.removeprefix("--").replace("-", "_") for word in words}
        missing -= {key for key in inside if key.rpartition(".")[2] in words}
    assert missing == set()
    parse_settings(blocks(text)[0][1], model, origin=name)


def test_every_public_name_can_be_imported():
    listed = list(rows((DOCS / "reference/python-api.md").read_text(), "Module", "Names"))
    assert listed
    for module, names, _ in listed:
        for name in spans(names):
            assert hasattr(import_module(module.strip("`")), name), name


def test_the_studies_use_only_public_names():
    listed = rows((DOCS / "reference/python-api.md").read_text(), "Module", "Names")
    public = {module.strip("`"): spans(names) for module, names, _ in listed}
    allowed = {*public, *(f"{module}.{name}" for module in public for name in public[module])}
    rgp = {ROOT / "studies/dp_fine_tuning" / name for name in ("rgp.py", "training.py")}
    used = {
        f"{node.module}.{alias.name}"
        for path in set((ROOT / "studies").rglob("*.py")) - rgp
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("reticent")
        for alias in node.names
    }
    assert used - allowed == {"reticent_cli.main.app"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
class TestEveryPage:
    def test_links_lead_somewhere(self, page):
        for link in links(page.read_text()):
            if "://" not in link:
                assert (page.parent / link.partition("#")[0]).exists(), link
                if "#" in link:
                    follow(page, link)

    def test_no_command_or_flag_is_invented(self, page):
        text = page.read_text()
        lines = [line for kind, block in blocks(text) if kind == "sh" for line in shell_commands(block)]
        for line in [*lines, *spans(text)]:
            if not line.startswith("reticent ") or "COMMAND" in line or line == "reticent --version":
                continue
            words = [word.strip("[]()") for word in shlex.split(line, comments=True)[1:]]
            named = [name for name in FLAGS if all(map(str.__eq__, name.split(), words))]
            assert named, line
            flags = {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)}
            assert flags <= {"--help"}.union(*(FLAGS[name] for name in named)), line

    def test_no_key_is_invented(self, page):
        known = {f"{key}." for model in (Job, SitePolicy) for key, _ in keys_of(model)}
        sections = "|".join({key.partition(".")[0] for key in known if key.count(".") > 1})
        for span in spans(page.read_text()):
            key = re.match(rf"({sections})(\.\w+)+(?=:|$)", span)
            if key and not span.endswith((".json", ".jsonl", ".yaml", ".py", ".md", ".csv", ".sqlite")):
                assert any(one.startswith(f"{key[0]}.") for one in known), span


def test_the_readme_leads_to_every_page():
    reached, waiting = set(), [ROOT / "README.md"]
    while waiting:
        if (page := waiting.pop()) not in reached:
            reached.add(page)
            targets = (link.partition("#")[0] for link in links(page.read_text()) if "://" not in link)
            waiting += [(page.parent / one).resolve() for one in targets if one.endswith(".md")]
    assert {page.resolve() for page in PAGES} - reached == set()
