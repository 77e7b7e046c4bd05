"""Lays out results as text and as HTML. It knows no model."""

from abc import ABC, abstractmethod

from hatmatrix.report.cells import number, p_value
from hatmatrix.report.html import as_html
from hatmatrix.report.parts import Facts, Report, Section
from hatmatrix.report.text import as_text

__all__ = ["Facts", "Report", "Reportable", "Section", "number", "p_value"]


class Reportable(ABC):
    """Prints its report, and renders it in Jupyter. A dataclass must pass ``repr=False``."""

    @abstractmethod
    def _report(self) -> Report: ...

    def __repr__(self) -> str:
        return as_text(self._report())

    def _repr_html_(self) -> str:
        return as_html(self._report())
