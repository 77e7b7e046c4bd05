"""The former home of these names."""

from hatmatrix.sources.file_columns import ArrowFiles, with_keys
from hatmatrix.sources.file_columns import FileColumns as Layout

__all__ = ["Layout", "SourceWithLayout", "with_keys"]


class SourceWithLayout(ArrowFiles):
    @property
    def _layout(self) -> Layout:
        return self._columns

    @_layout.setter
    def _layout(self, columns: Layout) -> None:
        self._columns = columns
