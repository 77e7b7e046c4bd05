"""Names as a pandas index, without importing pandas before a table is asked for."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


@lru_cache(maxsize=16)
def _built(names: tuple[str, ...]) -> pd.Index[str]:
    import pandas as pd

    return pd.Index(names)


def index_of(names: Iterable[str]) -> pd.Index[str]:
    """Building one takes longer than a small fit, so recent ones are shared."""
    return _built(tuple(names)).view()
