"""Summaries that are dear to join, and so are kept as a list of portions for most of a pass."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def merge_portions(
    a: list[T],
    b: list[T],
    *,
    size: Callable[[T], int],
    join: Callable[[list[T]], T],
    least: int = 0,
) -> list[T]:
    """Both lists; or their `join`, once they come to `least` and to twice the first portion.

    The first is the result of the last join, so the whole work is linear in the rows.
    """
    portions = a + b
    if not (a and b) or sum(map(size, portions)) < max(2 * size(portions[0]), least):
        return portions
    return [join(portions)]
