"""The one way to find the term or coefficient that a user names.

A name may be typed as it is printed or as it was in the formula: with any spacing, ^ for **, either
kind of quotes, with or without backticks, and with the parts of an interaction in any order.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property

from hatmatrix.errors import FormulaError
from hatmatrix.formulas import syntax

_TICKED = re.compile(syntax.TICKED, re.DOTALL)
_CALLED = re.compile(r"[\w.]*\s*(?=\()|(?=\{)")
_BARE = re.compile(r"[^:\[]*")
# A level may itself hold brackets and colons.
_SUFFIX = re.compile(r"\s*\[.*?\](?=\s*(?::|$))|[^:]*", re.DOTALL)
_CONDITION = re.compile(r"[<>=!&|]|%in%")
_SYNONYMS = {"T": "True", "TRUE": "True", "F": "False", "FALSE": "False", "^": "**"}
_SYNONYM = re.compile(rf"{syntax.STRING}|(?<==)(?:T|TRUE|F|FALSE)\b|\^")


class Names:
    """Names of terms or of coefficients, to be looked up as users type them."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = {name: position for position, name in enumerate(names)}

    def find(self, typed: object) -> int | None:
        """The position of this name; None if it is none of them, or could be several."""
        text = str(typed)
        if text in self._exact:
            return self._exact[text]
        if len(text) > 1 and text[0] == text[-1] == "`":
            for inside in (text[1:-1], syntax.unquoted(text)):
                if inside in self._exact:
                    return self._exact[inside]
        return self._loose.get(_key(text))

    @cached_property
    def _loose(self) -> dict[tuple[str, ...], int | None]:
        found: dict[tuple[str, ...], int | None] = {}
        for name, position in self._exact.items():
            key = _key(name)
            found[key] = None if key in found else position
        return found


def _key(name: str) -> tuple[str, ...]:
    """What all the spellings of one name share."""
    name = unicodedata.normalize("NFC", name)
    return (name,) if name.isidentifier() else tuple(sorted(_parts(name)))


def _parts(name: str) -> Iterator[str]:
    rest = name
    while True:
        rest = rest.lstrip()
        if ticked := _TICKED.match(rest):
            # Names are printed without their backticks, so are split as the printed name is.
            *others, last = _parts(syntax.unquoted(ticked[0]).replace("`", "'"))
            yield from others
            head, end = last, ticked.end()
        elif (called := _CALLED.match(rest)) and (close := syntax.closing(rest, called.end())):
            head, end = _code(rest[:close]), close
        else:
            end = len(_matched(_BARE, rest, 0))
            head = _code(rest[:end]) if _CONDITION.search(rest[:end]) else _squeezed(rest[:end])
        suffix = _matched(_SUFFIX, rest, end)
        yield head + _squeezed(suffix)
        _, colon, rest = rest[end + len(suffix) :].partition(":")
        if not colon:
            return


def _matched(pattern: re.Pattern[str], text: str, start: int) -> str:
    match = pattern.match(text, start)
    return match[0] if match else ""


def _code(code: str) -> str:
    try:
        tree = syntax.read(code[1:-1] if code.startswith("{") else code)
    except FormulaError:
        return _squeezed(code)
    if tree.kind == "column":
        return _squeezed(tree.value)
    if tree.kind not in ("call", "method") and _CONDITION.search(tree.text):
        return _squeezed(f"I({tree.text})")
    # Brackets alone are kept, since in a hypothesis they group a sum.
    return _squeezed(code if code.startswith("(") else tree.text)


def _squeezed(text: str) -> str:
    text = "".join(text.split()).replace("`", "")
    return _SYNONYM.sub(lambda match: _SYNONYMS.get(match[0], match[0]), text)
