"""Randomised layouts for experiments, and how large they need to be.

Each layout is a table with a row for each plot. Its blocks and treatments are categorical, so that
they are factors in a formula even if they are numbers.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hatmatrix.arrays import Integers
from hatmatrix.errors import DataError, check_count, check_flag, check_positive
from hatmatrix.inference import power as powers
from hatmatrix.printing import inert

__all__ = [
    "completely_randomised",
    "factorial",
    "graeco_latin_square",
    "latin_square",
    "randomised_blocks",
    "replicates",
]

# Their names, or how many there are.
Levels: TypeAlias = int | Iterable[Hashable]
# By factor: each plot's level as a number from 0, and the levels.
_Coded: TypeAlias = dict[str, tuple[Integers, Sequence[Any]]]
MOST_PLOTS = 10_000_000


def _check_plots(count: int) -> None:
    if count > MOST_PLOTS:
        raise DataError(f"the layout has {count:,} plots, past the limit of {MOST_PLOTS:,}")


def _levels(option: str, levels: Levels, least: int = 2) -> Sequence[Any]:
    if isinstance(levels, str) or not isinstance(levels, Iterable):
        _check_plots(count := check_count(option, levels, least))
        return range(1, count + 1)
    listed = list(levels)
    missing = any(level is None or level != level for level in listed)
    if missing or len(set(listed)) < len(listed) or len(listed) < least:
        raise DataError(f"{option} must be at least {least} distinct labels")
    return listed


def _random(seed: int) -> np.random.Generator:
    return np.random.default_rng(check_count("seed", seed, 0))


def _table(columns: _Coded) -> pd.DataFrame:
    table = pd.DataFrame()
    for name, (codes, levels) in columns.items():
        labels = inert(pd.Index(list(levels), tupleize_cols=False))
        table[name] = pd.Categorical.from_codes(codes.ravel(), labels)
    table.columns = inert(table.columns)
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="plot"))


def factorial(
    factors: Mapping[str, Levels],
    /,
    *,
    replicates: int = 1,
    blocks: Levels | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Every combination of the factors' levels, `replicates` times in each block, shuffled."""
    if not isinstance(factors, Mapping) or not factors:
        raise DataError("give a dict of each factor's levels")
    if blocks is not None and "block" in factors:
        raise DataError("with blocks=, no factor can be named 'block'")
    levels = {name: _levels(name, some) for name, some in factors.items()}
    labels = _levels("blocks", 1 if blocks is None else blocks, 1)
    shape = [len(some) for some in levels.values()]
    size = math.prod(shape) * check_count("replicates", replicates)
    _check_plots(size * len(labels))
    order = _random(seed).permuted(np.tile(np.arange(size), (len(labels), 1)), axis=1)
    codes = np.unravel_index(order // replicates, shape)
    columns = {name: (code, some) for (name, some), code in zip(levels.items(), codes, strict=True)}
    block = {} if blocks is None else {"block": (np.arange(order.size) // size, labels)}
    return _table({**block, **columns})


def completely_randomised(treatments: Levels, /, *, replicates: int, seed: int = 0) -> pd.DataFrame:
    """Each treatment on `replicates` plots, chosen at random."""
    return factorial({"treatment": treatments}, replicates=replicates, seed=seed)


def randomised_blocks(treatments: Levels, /, *, blocks: Levels, seed: int = 0) -> pd.DataFrame:
    """Each treatment once in each block, in an order of the block's own."""
    return factorial({"treatment": treatments}, blocks=blocks, seed=seed)


def _square(squares: _Coded, seed: int) -> pd.DataFrame:
    """The layout of these squares, with rows, columns and labels permuted at random."""
    random, order = _random(seed), len(next(iter(squares.values()))[1])
    cells, lines = np.ix_(random.permutation(order), random.permutation(order)), range(1, order + 1)
    row, column = np.indices((order, order))
    columns: _Coded = {"row": (row, lines), "column": (column, lines)}
    for name, (codes, levels) in squares.items():
        columns[name] = random.permutation(order)[codes[cells]], levels
    return _table(columns)


def latin_square(treatments: Levels, /, *, seed: int = 0) -> pd.DataFrame:
    """Each treatment once in each row and each column.

    Examples
    --------
    >>> layout = hm.designs.latin_square(["a", "b", "c"], seed=1)
    >>> layout.groupby("row", observed=True)["treatment"].nunique().tolist()
    [3, 3, 3]
    """
    levels = _levels("treatments", treatments)
    _check_plots(len(levels) ** 2)
    steps = np.arange(len(levels))
    return _square({"treatment": ((steps[:, None] + steps) % len(levels), levels)}, seed)


def graeco_latin_square(treatments: Levels, second: Levels, /, *, seed: int = 0) -> pd.DataFrame:
    """Two Latin squares, `treatment` and `second`, in which each pair of levels meets once.

    The order must be odd or a multiple of 4. There is no such square of order 2 or 6.
    """
    first, other = _levels("treatments", treatments), _levels("second", second)
    order = len(first)
    _check_plots(order**2)
    if len(other) != order:
        raise DataError(f"both factors need as many levels, not {order} and {len(other)}")
    if order % 4 == 2:
        why = "does not exist" if order in (2, 6) else "exists, but is not constructed here"
        raise DataError(f"a Graeco-Latin square of order {order} {why}")
    # On a group, i + j and f(i) + j are orthogonal if f and f(i) - i are both one to one. Here f
    # doubles: modulo the odd part of the order, and as a polynomial modulo x^m + x + 1 over bits.
    even = order & -order
    odd, (cyclic, bits) = order // even, np.divmod(np.arange(order), even)
    doubled = np.where(2 * bits >= even, (2 * bits) ^ (even + 3), 2 * bits)

    def sums(a: Integers, b: Integers) -> Integers:
        return (a[:, None] + cyclic) % odd * even + (b[:, None] ^ bits)

    treatment, partner = sums(cyclic, bits), sums(2 * cyclic, doubled)
    return _square({"treatment": (treatment, first), "second": (partner, other)}, seed)


def replicates(
    means: ArrayLike,
    /,
    *,
    sigma: float,
    power: float = 0.8,
    alpha: float = 0.05,
    blocks: bool = False,
) -> int:
    """The fewest plots for each treatment with which the F test reaches a given power.

    `means` are the treatment means to be detected, and `sigma` the standard deviation of a plot.
    With `blocks`, each replicate is a block.

    Examples
    --------
    >>> hm.designs.replicates([0, 0, 1], sigma=1)
    16
    """
    check_flag("blocks", blocks)
    values = np.asarray(means)
    if values.ndim != 1 or len(values) < 2 or values.dtype.kind not in "iuf":
        raise DataError("give the means of at least two treatments")
    check_positive("sigma", sigma)
    effect, count = float(np.square((values - values.mean()) / sigma).sum()), len(values)

    def power_at(each: int) -> float:
        error_df = (count - 1 if blocks else count) * (each - 1)
        return powers.power(each * effect, df=(count - 1, error_df), alpha=alpha)

    return powers.least_reaching(power, power_at, 2)
