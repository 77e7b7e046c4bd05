from collections.abc import Callable, Sequence

from hatmatrix.arrays import Floats

def search(
    data: Floats,
    rounding: Floats,
    widths: Sequence[int],
    needs: Sequence[Sequence[int]],
    include: Sequence[int],
    ridge: Sequence[float],
    count_terms: bool,
    n_best: int,
    max_size: int,
    penalty: Sequence[float],
    logarithmic: bool,
    seconds: float,
    threads: int,
    progress: Callable[[float, int, int], object] | None,
    /,
) -> tuple[list[tuple[tuple[int, ...], int, float, bool, float]], bool]: ...
