from hatmatrix.arrays import Floats, Integers

def table(
    estimate: Floats, se: Floats, df: Floats | float, critical: Floats | float, testable: bool, /
) -> tuple[Floats, Integers, Floats]:
    """The `simultaneous.COLUMNS` with no p-value yet; the rows that have a test; and their |t|."""
