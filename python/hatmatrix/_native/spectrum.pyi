from hatmatrix.arrays import Floats

def decompose(
    matrix: Floats, excluded: Floats | None, threads: int, /
) -> tuple[Floats, Floats]: ...
def decompose_products(
    products: Floats, excluded: Floats | None, least_share: float, threads: int, /
) -> tuple[Floats, Floats] | None: ...
