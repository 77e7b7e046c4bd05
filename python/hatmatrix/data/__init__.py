"""Tables, files, arrays and formulas, turned into a design: a source of blocks of rows."""

from hatmatrix.data.csv.options import CsvFile, csv_file
from hatmatrix.data.design import Design
from hatmatrix.data.formulas.terms import Part, Term
from hatmatrix.data.preparation import Data, Missing, PerRow, Regressors, prepare
from hatmatrix.data.schema import Encoded, Schema, Variable

__all__ = [
    "CsvFile",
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
    "csv_file",
    "prepare",
]
