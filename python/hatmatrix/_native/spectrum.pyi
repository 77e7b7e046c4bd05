from hatmatrix.arrays import Floats

def decompose(
    products: Floats, excluded: Floats | None, least_share: float, threads: int, /
) -> tuple[Floats, Floats] | None: ...
