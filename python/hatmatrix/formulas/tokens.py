"""The text of a formula, cut into names, pieces of code and the operators that join terms."""

import re
from typing import NamedTuple, NoReturn

from hatmatrix.errors import FormulaError
from hatmatrix.formulas.limits import MOST_NESTING
from hatmatrix.formulas.syntax import STRING, TICKED, brief, closing, unquoted

_SPACES = re.compile(rf"({TICKED}|{STRING})|\s+", re.DOTALL)
_TOKEN = re.compile(
    rf"""(?P<ticked>{TICKED}) | (?P<value>{STRING})
      | (?P<word>[\w.]+)(?P<call>\ ?\(|\[)?
      | (?P<condition>[<>&!]|==|%%|%/%|%in%(?=\ ?(?:c\ ?\(|[\["']|-?[0-9]+\b)))
      | %in% | \*\* | \|\| | \S""",
    re.VERBOSE | re.DOTALL,
)
_NUMBER = re.compile(r"[0-9.]+")


class Token(NamedTuple):
    """`kind` is name, code, dot, value, operator or, until its brackets close, condition."""

    kind: str
    text: str
    start: int

    @property
    def is_bar(self) -> bool:
        return self.kind == "operator" and self.text in ("|", "||")


def tidied(text: str) -> str:
    """On one line, with single spaces outside quotes."""
    return _SPACES.sub(lambda match: match[1] or " ", text).strip()


def tokenize(text: str) -> list[Token]:
    """The tokens of a tidied formula. A condition in brackets, (x > 3), is the code I(x > 3)."""
    tokens: list[Token] = []
    opened: list[int] = []
    place = signs = 0
    while match := _TOKEN.search(text, place):
        token, place = _token(text, match)
        tokens.append(token)
        symbol = token.text if token.kind == "operator" else None
        signs = signs + 1 if symbol not in (None, "(", ")") else 0
        if symbol == "(":
            opened.append(len(tokens) - 1)
        elif symbol == ")" and opened:
            first = opened.pop()
            if _is_condition(text, tokens[first:]):
                start = tokens[first].start
                tokens[first:] = [Token("code", f"I{text[start:place]}", start)]
        if max(signs, len(opened)) > MOST_NESTING:
            fail(text, f"it nests brackets or signs more than {MOST_NESTING} deep, the limit")
    tokens = _with_computed_response(text, tokens)
    for token in tokens:
        _check(text, token)
    return tokens


def _with_computed_response(text: str, tokens: list[Token]) -> list[Token]:
    """1/y ~ x is I(1/y) ~ x, as in R. Not so with a plus, which lists several responses."""
    tilde = next((at for at, token in enumerate(tokens) if token[:2] == ("operator", "~")), 0)
    signs = {token.text for token in tokens[:tilde] if token.kind in ("operator", "condition")}
    if "+" in signs or not signs & {"-", "*", "/", "^", "**", "<", ">", "==", "!"}:
        return tokens
    return [Token("code", f"I({text[: tokens[tilde].start].strip()})", 0), *tokens[tilde:]]


def _token(text: str, match: re.Match[str]) -> tuple[Token, int]:
    """The token that starts with this match, and where it ends."""
    start, end = match.span()
    if match["call"] or match[0] == "{":
        close = closing(text, end - 1)
        if close is None:
            fail(text, "a bracket is not closed")
        code = text[start:close] if match["call"] else text[end : close - 1]
        return Token("code", code, start), close
    if match["ticked"]:
        return Token("name", unquoted(match[0]), start), end
    if match[0] in "`'\"":
        fail(text, f"a {match[0]} is not closed")
    kind = match.lastgroup or "operator"
    if kind == "word":
        kind = "dot" if match[0] == "." else "value" if _NUMBER.fullmatch(match[0]) else "name"
    return Token(kind, match[0], start), end


def _is_condition(text: str, group: list[Token]) -> bool:
    if any(token.kind == "condition" for token in group):
        return True
    # ((x > 3) | (z > 0)) is one, but (1 | g) is a random effect.
    either = any(token.is_bar for token in group)
    return either and group[1].kind == "code" and text[group[1].start] == "("


def _check(text: str, token: Token) -> None:
    if token.kind == "condition":
        fail(text, f"{token.text} belongs inside I(), as in I(x > 3)")
    if token.kind == "code" and re.match(r"Error ?\(", token.text):
        raise FormulaError(
            f"{brief(token.text)} cannot be a term. For Y ~ V*N + Error(B/V), give hm.mixed "
            "'Y ~ V*N + (1 | B/V)'; or, if the data are balanced, fit 'Y ~ B*V + V*N' and pass "
            "random='B' to hm.anova, hm.means or hm.pairwise"
        )


def fail(text: str, problem: str) -> NoReturn:
    raise FormulaError(
        f"cannot read the formula {brief(text)!r}: {problem}. (A column name with spaces or "
        "symbols goes in backticks: `my column`.)"
    )
