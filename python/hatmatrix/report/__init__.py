"""Lays out results as text and as HTML. It knows no model."""

from hatmatrix.report.cells import number, p_value
from hatmatrix.report.parts import Facts, Report, Section
from hatmatrix.report.reportable import Reportable

__all__ = ["Facts", "Report", "Reportable", "Section", "number", "p_value"]
