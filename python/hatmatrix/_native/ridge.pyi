from hatmatrix.arrays import Floats

def leave_one_out(
    scores: Floats,
    responses: Floats,
    roots: Floats,
    mean_leverage: float,
    tolerance: float,
    effects: Floats,
    shrinkage: Floats,
    threads: int,
    /,
) -> Floats: ...
def generalised(
    rss: Floats, df: float, effects: Floats, shrinkage: Floats, threads: int, /
) -> Floats: ...
def solve_penalised(products: Floats, penalty: float, sides: Floats, /) -> Floats: ...
