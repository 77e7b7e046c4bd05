"""The sizes past which a request is refused, before anything large is allocated."""

import os

from hatmatrix.errors import DataError

MOST_LEVELS = 10_000
MOST_TERMS = 200_000
# Of the columns that factors and splines expand into; the data's own are limited by memory alone.
MOST_EXPANDED_COLUMNS = 20_000
MOST_DEGREE = 1_000
# Of the code in one term: its characters, its brackets within brackets, its operations in a row.
MOST_CODE_LENGTH = 200_000
MOST_NESTING = 50
MOST_STEPS = 200
# A fit holds about this many matrices of the triangle's size at once.
TRIANGLES_HELD = 6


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
        "otherwise group its levels, or make it numeric"
    )


def check_expansion(name: str, columns: int) -> None:
    if columns > MOST_EXPANDED_COLUMNS:
        raise DataError(
            f"{name} takes the design to {columns:,} columns, past the limit of "
            f"{MOST_EXPANDED_COLUMNS:,}; leave the term out, or group the levels of its factors"
        )


def check_memory(widest: str, columns: int, rows: int | None) -> None:
    """Refuse a design whose triangle cannot fit in this machine's memory."""
    needed = TRIANGLES_HELD * 8 * columns * (columns if rows is None else min(rows, columns))
    if needed > 2**28 and needed > (present := _physical_memory()):
        raise DataError(
            f"a design of {columns:,} columns needs about {needed / 1e9:,.0f} GB, and this machine "
            f"has {present / 1e9:,.0f} GB; use fewer columns (the widest term is {widest})"
        )


def _physical_memory() -> float:
    if not hasattr(os, "sysconf"):
        return float("inf")
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
