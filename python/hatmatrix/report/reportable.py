"""The base of every result that prints."""

from abc import ABC, abstractmethod

from hatmatrix.report.html import as_html
from hatmatrix.report.parts import Report
from hatmatrix.report.text import as_text


class Reportable(ABC):
    """Prints its report, and renders it in Jupyter. A dataclass must pass ``repr=False``."""

    @abstractmethod
    def _report(self) -> Report: ...

    def __repr__(self) -> str:
        return as_text(self._report())

    def _repr_html_(self) -> str:
        return as_html(self._report())
