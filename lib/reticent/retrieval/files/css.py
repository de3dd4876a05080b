"""How a page's own styles show each element. Linked style sheets are not fetched."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import tinycss2
from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

_PROPERTIES = re.compile(
    "display|visibility|vertical-align|font-family|white-space|float|text-decoration(-line)?"
    "|(margin|padding)(-left|-right)?"
)
_SCREEN = {"", "all", "screen"}


@dataclass(frozen=True)
class Style:
    """Each value that some rule gives a property. Rules are not ranked, so text in doubt is shown."""

    values: dict[str, set[str]]

    def only(self, name: str, *values: str) -> bool:
        return name in self.values and self.values[name] <= set(values)

    def may_be(self, name: str, *values: str) -> bool:
        return not self.values.get(name, set()).isdisjoint(values)

    @property
    def is_hidden(self) -> bool:
        return self.only("display", "none") or self.only("visibility", "hidden", "collapse")

    @property
    def is_struck(self) -> bool:
        return self.only("text-decoration", "line-through")

    @property
    def is_set_apart(self) -> bool:
        """Whether there is space between an inline element and the text beside it."""
        spacing = (self.values[name] for name in self.values if name.startswith(("margin", "padding")))
        has_room = any(re.search("[1-9]", value) for values in spacing for value in values)
        return has_room or self.may_be("float", "left", "right") or self.may_be("display", "inline-block")


class Styles:
    """The rules of a page's <style> elements, matched to its elements."""

    def __init__(self, page: LexborHTMLParser) -> None:
        self._matched: dict[int, list[dict[str, str]]] = defaultdict(list)
        for sheet in page.css("style"):
            if (sheet.attributes.get("media") or "").lower() in _SCREEN:
                for selector, declared in _rules(tinycss2.parse_stylesheet(sheet.text())):
                    with suppress(SelectolaxError):  # a browser too drops a rule that it cannot parse
                        for node in page.css(selector):
                            self._matched[node.mem_id].append(declared)

    def of(self, node: LexborNode) -> Style:
        values: dict[str, set[str]] = {}
        for declared in self._matched.get(node.mem_id, ()):
            for name, value in declared.items():
                values.setdefault(name, set()).add(value)
        if inline := node.attributes.get("style"):
            values |= {name: {value} for name, value in _declarations(inline).items()}
        return Style(values)


def _rules(rules: list[Any]) -> Iterator[tuple[str, dict[str, str]]]:
    for rule in rules:
        if rule.type == "qualified-rule" and (declared := _declarations(rule.content)):
            yield tinycss2.serialize(rule.prelude).strip(), declared
        elif rule.type == "at-rule" and rule.lower_at_keyword == "media" and rule.content:
            always = tinycss2.serialize(rule.prelude).strip().lower() in _SCREEN
            for selector, declared in _rules(tinycss2.parse_rule_list(rule.content)):
                # What shows on paper, or on a screen of some width, is text.
                if always or declared.get("display", "none") != "none":
                    yield selector, declared


def _declarations(source: str | list[Any]) -> dict[str, str]:
    declared = {}
    for one in tinycss2.parse_blocks_contents(source):
        if one.type == "declaration" and _PROPERTIES.fullmatch(one.lower_name):
            value = tinycss2.serialize(one.value).lower().strip(" \t\r\n'\"")
            declared[one.lower_name.removesuffix("-line")] = (
                "line-through" if "line-through" in value else value
            )
    return declared
