"""Small classic data sets, each with its citation."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from hatmatrix.errors import DataError
from hatmatrix.lazy import pd

__all__ = ["citation", "load", "names"]


class _Entry(NamedTuple):
    citation: str
    factors: tuple[str, ...] = ()  # columns whose numbers are labels
    labels: str | None = None  # the column that names the rows


_CATALOGUE = {
    "birthwt": _Entry("Hosmer and Lemeshow (1989)", factors=("race",)),
    "cbpp": _Entry("Lesnoff et al. (2004)", factors=("herd", "period")),
    "cement": _Entry("Woods, Steinour and Starke (1932)"),
    "detergent": _Entry("Scheffé (1959)"),
    "diabetes": _Entry("Efron, Hastie, Johnstone and Tibshirani (2004)"),
    "faithful": _Entry("Azzalini and Bowman (1990), as given by Härdle"),
    "gasoline": _Entry("Kalivas (1997)"),
    "longley": _Entry("Longley (1967)"),
    "mtcars": _Entry("Henderson and Velleman (1981)", labels="model"),
    "npk": _Entry("An Imperial College exercise sheet", factors=("block", "N", "P", "K")),
    "oats": _Entry("Yates (1935)"),
    "oliveoil": _Entry("Massart et al. (1998)", labels="oil"),
    "orchardsprays": _Entry("Finney (1947)", factors=("rowpos", "colpos")),
    "orthodont": _Entry("Potthoff and Roy (1964)"),
    "oxide": _Entry("Littell et al. (1996)", factors=("Source", "Lot", "Wafer", "Site")),
    "plantgrowth": _Entry("Dobson (1983)"),
    "prestige": _Entry("Census of Canada (1971)", labels="occupation"),
    "quine": _Entry("Aitkin (1978)"),
    "ships": _Entry("McCullagh and Nelder (1983)", factors=("year", "period")),
    "sleepstudy": _Entry("Belenky et al. (2003)", factors=("Subject",)),
    "stackloss": _Entry("Brownlee (1965)"),
    "swiss": _Entry("Mosteller and Tukey (1977)", labels="province"),
    "tecator": _Entry("Tecator Infratec; Borggaard and Thodberg (1992)"),
    "toothgrowth": _Entry("Bliss (1952)"),
    "trees": _Entry("Ryan, Joiner and Ryan (1976)"),
    "uscrime": _Entry("Ehrlich (1973); Vandaele (1978)"),
    "warpbreaks": _Entry("Tippett (1950)"),
    "wool": _Entry("Box and Cox (1964)"),
}


def names() -> list[str]:
    """The names that `load` takes."""
    return list(_CATALOGUE)


def _entry(name: str) -> _Entry:
    if name not in names():
        raise DataError(f"there is no data set {name!r}; choose from {', '.join(_CATALOGUE)}")
    return _CATALOGUE[name]


def citation(name: str) -> str:
    """Who published the data set."""
    return _entry(name).citation


def load(name: str) -> pd.DataFrame:
    """Load a bundled data set.

    Parameters
    ----------
    name : str
        One of `names()`.

    Returns
    -------
    pandas.DataFrame
        Numbers that are labels (blocks, lots) are categorical, row names are the index, and
        ``attrs["citation"]`` credits the source.

    Examples
    --------
    >>> hm.datasets.load("cement").shape
    (13, 5)
    """
    entry = _entry(name)
    path = Path(__file__).with_name(f"{name}.csv")
    table = pd.read_csv(path, index_col=entry.labels)
    table = table.astype(dict.fromkeys(entry.factors, "category"))
    table.attrs["citation"] = entry.citation
    return table
