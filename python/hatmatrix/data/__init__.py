"""Tables, files, arrays and formulas, turned into a design: a source of blocks of rows."""

from hatmatrix.data.design import Design
from hatmatrix.data.preparation import Data, Missing, PerRow, Regressors, prepare
from hatmatrix.data.schema import Encoded, Schema, Variable
from hatmatrix.data.terms import Part, Term

__all__ = [
    "Data",
    "Design",
    "Encoded",
    "Missing",
    "Part",
    "PerRow",
    "Regressors",
    "Schema",
    "Term",
    "Variable",
    "prepare",
]
