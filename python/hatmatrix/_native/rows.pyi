from hatmatrix.algebra.block import Pieces
from hatmatrix.arrays import Floats, Integers

def multiply(
    rows: int,
    intercept: bool,
    x: Pieces,
    y: Pieces,
    offset: Floats | None,
    shift: Floats,
    right: Floats,
    threads: int,
    /,
) -> Floats: ...
def squared_norms(
    rows: int, intercept: bool, x: Pieces, shift: Floats, right: Floats, threads: int, /
) -> Floats: ...
def add_group_sums(
    rows: int,
    intercept: bool,
    x: Pieces,
    shift: Floats,
    values: Floats,
    codes: Integers,
    into: Floats,
    threads: int,
    /,
) -> None: ...
def less_effects(
    rows: int,
    x: Pieces,
    offset: Floats | None,
    codes: list[Integers],
    effects: list[Floats],
    threads: int,
    /,
) -> Floats:
    """x less each factor's effects, which have a column for each level and a row more than x has
    columns. That row is for the response, whose column gets the offset plus its effects.
    """

def fingerprint(rows: int, arrays: Pieces, threads: int, /) -> tuple[int, bool]: ...
def gradients(
    rows: int,
    intercept: bool,
    x: Pieces,
    y: Pieces,
    offset: Floats | None,
    weights: Floats | None,
    shift: Floats,
    high: Floats,
    low: Floats,
    units: Floats,
    threads: int,
    /,
) -> tuple[Floats, Floats, Floats, Floats]:
    """The two parts of X'W r, then r'W r, for r times `units`; and the unshifted intercepts."""

def precise_gram(
    rows: int, intercept: bool, x: Pieces, weights: Floats | None, right: Floats, /
) -> Floats:
    """Z'WZ, where Z is the rows times `right`, rounded once."""
