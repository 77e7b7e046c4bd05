"""The sizes past which a request is refused, before anything large is allocated."""

from collections.abc import Sequence

from hatmatrix.errors import DataError, check_count
from hatmatrix.machine import memory_limit

MOST_LEVELS = 10_000
# From so many levels on, columns for a factor are slow enough to warn that it could be absorbed.
SLOW_LEVELS = 2_000
# Of the terms that crossing makes; a plain list of columns is limited by memory alone.
MOST_TERMS = 100_000
MOST_FORMULA_LENGTH = 5_000_000
# Of the columns that factors and splines expand into; the data's own are limited by memory alone.
MOST_EXPANDED_COLUMNS = 20_000
MOST_DEGREE = 1_000
# Of the code in one term: its characters, its brackets within brackets, its operations in a row.
MOST_CODE_LENGTH = 200_000
MOST_NESTING = 50
MOST_STEPS = 200
# Of the values in the lists that one term makes, such as 1:3.
MOST_CONSTANTS = 100_000
# A fit holds about this many matrices of the triangle's size at once.
TRIANGLES_HELD = 6


def check_degree(option: str, value: object, least: int = 1) -> int:
    """A polynomial's degree, or a count of knots or intervals, as a whole number within limits."""
    degree = check_count(option, value, least)
    if degree > MOST_DEGREE:
        raise ValueError(f"{option}={degree} is past the limit of {MOST_DEGREE:,}")
    return degree


def check_levels(name: str, levels: int, rows: int | None = None) -> None:
    """Refuse a factor that has too many levels, or about as many as the `rows`."""
    if levels > MOST_LEVELS:
        problem = f"has more than {MOST_LEVELS:,} levels, the limit for a factor"
    elif rows is not None and (levels == rows >= 20 or levels > max(1_000, 0.9 * rows)):
        problem = f"has {levels:,} levels in {rows:,} rows"
    else:
        return
    raise DataError(
        f"{name} {problem}. If it identifies rows, leave it out (as in `y ~ . - id`); "
        "to allow for its groups in least squares, name it in absorb= instead; otherwise group "
        "its levels, or make it numeric"
    )


def check_absorbed(levels: Sequence[tuple[str, int]]) -> None:
    """Of absorbed factors, given with the largest first, only that one is free of the limits."""
    for name, count in levels[1:]:
        if count > MOST_LEVELS:
            raise DataError(
                f"absorb= takes only one factor of more than {MOST_LEVELS:,} levels, but "
                f"{levels[0][0]} has {levels[0][1]:,} and {name} has {count:,}; group the levels "
                f"of {name}, or leave it out if {levels[0][0]} is nested in it"
            )
    if levels[1:]:
        columns = sum(count for _, count in levels[1:])
        check_expansion(levels[1][0], columns)
        check_memory(levels[1][0], columns, None)


def check_expansion(name: str, columns: int) -> None:
    if columns > MOST_EXPANDED_COLUMNS:
        raise DataError(
            f"{name} takes the design to {columns:,} columns, past the limit of "
            f"{MOST_EXPANDED_COLUMNS:,}; leave the term out, or group the levels of its factors"
        )


def check_memory(widest: str, columns: int, rows: int | None) -> None:
    """Refuse a design whose triangle cannot fit in the memory of this machine or container."""
    needed = TRIANGLES_HELD * 8 * columns * (columns if rows is None else min(rows, columns))
    if needed > 2**26 and needed > (present := memory_limit()):
        raise DataError(
            f"a design of {columns:,} columns needs about {needed / 1e9:,.1f} GB, and this process "
            f"may use {present / 1e9:,.1f} GB; use fewer columns (the widest term is {widest})"
        )
