"""A schema and a source, joined into a design: blocks of numbers that can be passed over."""

from hatmatrix.design.design import Design, column_sums
from hatmatrix.design.preparation import Data, Missing, PerRow, Regressors, prepare

__all__ = ["Data", "Design", "Missing", "PerRow", "Regressors", "column_sums", "prepare"]
