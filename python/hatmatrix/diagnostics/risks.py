"""Predicted risks beside the events: how well they rank them, and how near they are in bins.

`events` is 0 or 1, or the share of events among a row's trials, which `weights` then counts.
"""

from __future__ import annotations

import math

import numpy as np

from hatmatrix.arrays import Floats, Integers
from hatmatrix.lazy import pd, special


def roc_curve(events: Floats, risks: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The false and the true positive rate as the threshold falls past each distinct risk.

    Tied rows pass together, which makes a diagonal step. Without both outcomes, a rate is NaN.
    """
    place = np.unique(-risks, return_inverse=True)[1]
    rates = []
    for shares in (1 - events, events):
        passed = np.append(0.0, np.bincount(place, weights * shares).cumsum())
        rates.append(passed / (passed[-1] or math.nan))
    return rates[0], rates[1]


def area_under(false_rate: Floats, true_rate: Floats) -> float:
    """The area under a curve from `roc_curve`."""
    return float(np.diff(false_rate) @ (true_rate[1:] + true_rate[:-1]) / 2)


def auc(events: Floats, risks: Floats, weights: Floats) -> float:
    """The chance that an event has a higher risk than a failure. A tie counts half."""
    return area_under(*roc_curve(events, risks, weights))


def bins_of(values: Floats, weights: Floats, count: int) -> Integers:
    """Each row's bin, of up to `count` that have about equal weight. Some may be empty.

    Rows of one value stay together, so that the order of the rows does not matter.
    """
    shares = np.arange(1, count) / count
    cuts = np.unique(np.quantile(values, shares, weights=weights, method="inverted_cdf"))
    return np.searchsorted(cuts + 1e-9 * np.abs(cuts), values)


def bin_means(bins: Integers, weights: Floats, columns: dict[str, Floats]) -> pd.DataFrame:
    """A row for each bin that is not empty: its `weight`, and the mean of each column."""
    totals = np.bincount(bins, weights)
    used = totals > 0
    means = {
        name: np.bincount(bins, weights * v)[used] / totals[used] for name, v in columns.items()
    }
    return pd.DataFrame({"weight": totals[used], **means})


def calibration_bins(
    events: Floats, risks: Floats, weights: Floats, count: int, level: float
) -> pd.DataFrame:
    """By bin: the mean `risk`, and the `observed` share of events with Wilson's interval."""
    table = bin_means(bins_of(risks, weights, count), weights, {"risk": risks, "observed": events})
    share, pull = (
        table["observed"].clip(0, 1),
        special.ndtri((1 + level) / 2) ** 2 / table["weight"],
    )
    centre = (share + pull / 2) / (1 + pull)
    margin = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return table.assign(lower=centre - margin, upper=centre + margin)
