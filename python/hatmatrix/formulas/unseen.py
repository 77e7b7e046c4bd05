"""The error for values that a term cannot code, which says in which rows they are."""

from hatmatrix.arrays import Booleans
from hatmatrix.errors import DataError


class UnseenError(DataError):
    """A level that the model has not seen, or a value outside the range of a spline or cut()."""

    def __init__(self, message: str, rows: Booleans) -> None:
        super().__init__(message)
        self.rows = rows

    def __reduce__(self) -> tuple[object, ...]:
        # From a Dask worker, the message is all that is wanted.
        return DataError, self.args
