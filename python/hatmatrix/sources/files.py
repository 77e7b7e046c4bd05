"""What sources of files have in common."""

from abc import abstractmethod
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, TypeAlias

from hatmatrix.sources import paths
from hatmatrix.sources.protocol import Batch
from hatmatrix.sources.streams import StreamedSource

if TYPE_CHECKING:
    import pyarrow as pa

BatchesWithKept: TypeAlias = Generator[tuple[Batch, dict[str, "pa.Array"]], None, None]


class FileSource(StreamedSource):
    """Files of one format, one after another."""

    _files: Sequence[str]

    @abstractmethod
    def batches_with(self, names: Sequence[str], kept: Sequence[str]) -> BatchesWithKept:
        """Each batch of the columns `names`, and the same rows of `kept` exactly as written."""

    def stamp(self) -> object:
        return paths.stamp(self._files)
