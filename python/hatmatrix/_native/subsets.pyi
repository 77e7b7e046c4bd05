from collections.abc import Callable, Sequence
from typing import TypeAlias

from hatmatrix.arrays import Floats

# Terms, size and RSS; and the fields of Branch in worker.hpp.
_Model: TypeAlias = tuple[list[int], int, float]
_Branch: TypeAlias = tuple[list[int], list[int], int, int, bool, list[float]]
_Piece: TypeAlias = tuple[list[_Model], list[_Model], list[_Branch]]

SHARE_FOR_PROOF: float

def search(
    data: Floats,
    rounding: Floats,
    widths: Sequence[int],
    needs: Sequence[Sequence[int]],
    include: Sequence[int],
    ridge: Sequence[float],
    count_terms: bool,
    max_terms: int,
    n_best: int,
    max_size: int,
    penalty: Sequence[float],
    logarithmic: bool,
    seconds: float,
    threads: int,
    progress: Callable[[float, int, int], object] | None,
    piece: _Piece | None,
    slice: float,
    /,
) -> tuple[list[tuple[tuple[int, ...], int, float, bool, float]], bool, _Piece]: ...
def search_likelihood(
    x: Floats,
    y: Floats,
    weights: Floats | None,
    offset: Floats | None,
    family: str,
    intercept: bool,
    data: Floats,
    rounding: Floats,
    widths: Sequence[int],
    needs: Sequence[Sequence[int]],
    include: Sequence[int],
    count_terms: bool,
    max_terms: int,
    n_best: int,
    max_size: int,
    penalty: Sequence[float],
    seconds: float,
    threads: int,
    progress: Callable[[float, int, int], object] | None,
    piece: _Piece | None,
    slice: float,
    /,
) -> tuple[list[tuple[tuple[int, ...], int, float, bool, float, bool]], bool, _Piece]: ...
