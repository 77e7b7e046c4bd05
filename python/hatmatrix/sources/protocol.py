"""What a design needs of the place that its rows come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from numpy.typing import NDArray

from hatmatrix.lazy import pd
from hatmatrix.progress import Progress

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")

DATE_UNIT = "days since 1970-01-01"
DURATION_UNIT = "days"
_LABEL_BYTES = 80  # of a short str, and the pointer to it


def argument_key(name: str) -> str:
    """The column name of an array that was passed as an argument; no table's name is like it."""
    return "\0" + name


def key_name(key: str) -> str:
    """The name by which the user knows a column or an argument."""
    return key.lstrip("\0")


@dataclass(slots=True)
class Column:
    """One column of one batch. `columns.from_arrow` and `columns.to_column` make them.

    Numbers have no `labels`: `values` is of any real dtype, with NaN for missing, and `unit` says
    what dates and durations were turned into. A factor's `values` are signed integer positions in
    `labels`, with -1 for missing. Labels may differ from batch to batch, and may be unused. Their
    order counts only if it was `declared` (a pandas Categorical, an ordered Arrow dictionary);
    otherwise levels are sorted. Booleans are a factor with the labels (False, True).
    `order_lost` marks a factor that was saved in a form that does not keep its declared order.

    Where `values` may have rounded some numbers (long integers with gaps, decimals), `exact` has
    all their digits, row for row, so that they stay apart as labels.
    """

    values: NDArray[Any]
    labels: tuple[Hashable, ...] | None = None
    declared: bool = False
    unit: str | None = None
    exact: "pa.Array | None" = None
    order_lost: bool = False

    def with_values(self, values: NDArray[Any]) -> "Column":
        return Column(values, self.labels, self.declared, self.unit, self.exact, self.order_lost)

    def size(self) -> int:
        """About how many bytes it takes."""
        digits = 0 if self.exact is None else self.exact.nbytes
        return self.values.nbytes + digits + _LABEL_BYTES * len(self.labels or ())


@dataclass(slots=True)
class Batch:
    """Consecutive rows, perhaps none. `start` is the position of the first, where that is known."""

    columns: Mapping[str, Column]
    rows: int
    start: int | None = None


Summarise: TypeAlias = Callable[[Batch], T]
Merge: TypeAlias = Callable[[T, T], T]


class Source(ABC):
    """Rows that can be read any number of times, in the same batches each time. It pickles.

    A column is a number in every batch or a factor in every batch, except that in a batch where it
    is wholly missing it may be either. Batches may be of any size: the design cuts up large ones.
    """

    names: Sequence[str]
    rows: int | None = None  # where that is known beforehand
    # Whether batches are summarised side by side, so that each should keep to one thread.
    concurrent = False
    # False for a query, such as a join, whose rows may come in another order each time it runs.
    fixed_order = True

    @abstractmethod
    def head(self, names: Sequence[str]) -> Batch:
        """A cheap batch that tells numbers from factors: some first rows, or none at all."""

    @abstractmethod
    def reduce(
        self, names: Sequence[str], summarise: Summarise[T], merge: Merge[T], progress: bool | None
    ) -> T:
        """Summarise each batch of these columns (there is at least one) and merge the summaries.

        `merge(earlier, later)` is associative but not commutative. Both functions pickle with
        cloudpickle, and a summary may keep views of its batch.
        """

    def row_labels(self) -> "pd.Index[Any] | None":
        """A label for every row, or None where rows are known by position."""
        return None

    def stamp(self) -> object | None:
        """Something cheap that compares unequal once the data changed, such as sizes and times.

        None if there is no such thing; a change then shows only at the end of a pass, by its hash.
        """
        return None

    def without_values(self, used: Collection[str]) -> "Source | None":
        """The source as it may be pickled: paths of files, and no level of a column not `used`.

        None if it cannot be parted from the data themselves.
        """
        return None

    def expect_labels(self, names: Collection[str], *, text: bool = False) -> None:
        """Hear that these columns serve only as labels, which with `text` are known to be text.

        It matters where cells have no type: as labels, 1.1 and 1.10 differ.
        """
        return

    def review_factors(self, names: Collection[str]) -> None:
        """Hear that these columns became factors by their type alone."""
        return

    def located(self) -> "Source":
        """The same source, with a `start` in every batch, which may take a count of its rows."""
        return self


def fold(
    summaries: Iterable[tuple[int, T]], merge: Merge[T], rows: int | None, progress: bool | None
) -> T:
    """Merge summaries in turn. Each comes with its count of rows, of `rows` in all if known."""
    merged: list[T] = []
    with Progress("Reading", show=progress, total=rows) as bar:
        for count, summary in summaries:
            merged = [merge(merged[0], summary) if merged else summary]
            bar.advance(count)
    return merged[0]
