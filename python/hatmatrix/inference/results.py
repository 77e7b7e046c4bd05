"""The result of a test of one hypothesis."""

import math
from dataclasses import dataclass

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.inference.distributions import chi_square_p_value, f_p_value
from hatmatrix.report import Facts, Report, Reportable


@dataclass(frozen=True, repr=False)
class HypothesisTest(Reportable):
    """A test statistic with its degrees of freedom and p-value.

    Attributes
    ----------
    title : str
        What was tested.
    symbol : str
        The name of the statistic, such as ``"F"`` or ``"chi2"``.
    statistic, p : float
        NaN where the test is undefined; `note` then says why.
    df : number, pair of numbers or None
        A pair for F: numerator, then denominator.
    """

    title: str
    symbol: str
    statistic: float
    df: float | tuple[float, float] | None
    p: float
    note: str = ""

    @property
    def label(self) -> str:
        """The statistic with its degrees of freedom, such as ``F(2, 8)``."""
        df = self.df if isinstance(self.df, tuple) else () if self.df is None else (self.df,)
        return f"{self.symbol}({', '.join(f'{round(value, 1):.12g}' for value in df)})"

    def _report(self) -> Report:
        facts = {self.symbol: self.statistic, "df": self.df, "p": self.p}
        known = {label: value for label, value in facts.items() if value is not None}
        return Report(self.title, [Facts(known), self.note])


def f_test(title: str, statistic: float, q: float, df: float, note: str = "") -> HypothesisTest:
    p = float(f_p_value(statistic, q, df))
    return HypothesisTest(title, "F", float(statistic), (q, df), p, note)


def chi_square_test(title: str, statistic: float, df: float, note: str = "") -> HypothesisTest:
    p = float(chi_square_p_value(statistic, df))
    return HypothesisTest(title, "chi2", float(statistic), df, p, note)


def wald_test(title: str, distance: float, q: int, df: float, note: str = "") -> HypothesisTest:
    """From the squared distance in standard errors: F, or chi-square where df is infinite."""
    if math.isinf(df):
        return chi_square_test(title, distance, q, note)
    return f_test(title, distance / q if q else math.nan, q, df, note)


def count_as_extreme(observed: float, draws: Floats) -> int:
    """How many draws reach the observed statistic. Those equal to it but for rounding do."""
    return int(np.count_nonzero(draws >= observed - 1e-9 * abs(observed)))


def simulated_p_value(observed: float, draws: Floats) -> float:
    """The observed statistic counts as one more draw, which makes the test valid."""
    return (1 + count_as_extreme(observed, draws)) / (1 + len(draws))
