"""The models of tests/reference/mixed.R: each with its data set, formula and factor compared."""

from functools import cache

import numpy as np

import hatmatrix as hm
from tests.support.experiments import cut

CASES = {
    "lost_plot": ("oats", "Y ~ V * N + (1 | B / V)", "V"),
    "incomplete_blocks": ("detergent", "plates ~ detergent + (1 | block)", "detergent"),
    "unequal_nests": ("oxide", "Thickness ~ Source + (1 | Lot / Wafer)", "Source"),
    "slopes": ("sleepstudy", "Reaction ~ Days + (Days | Subject)", None),
    "independent_slopes": ("sleepstudy", "Reaction ~ Days + (Days || Subject)", None),
    "repeated": ("orthodont", "distance ~ Sex * age + (age | Subject)", "Sex"),
    "crossed": ("oats", "Y ~ V + (1 | B) + (1 | N)", "V"),
    "one_of_two_at_zero": (
        "orchardsprays",
        "log(decrease) ~ treatment + (1 | rowpos) + (1 | colpos)",
        "treatment",
    ),
    "weighted": ("oats", "Y ~ V + N + (1 | B / V)", "N"),
    "zero": ("warpbreaks", "breaks ~ tension + (1 | batch)", "tension"),
}


def data_of(case):
    data = hm.datasets.load(CASES[case][0]).dropna()
    if case == "lost_plot":
        return data[1:]
    if case == "unequal_nests":
        return cut(data[3:])
    if case == "zero":
        return data.assign(batch=np.arange(len(data)) % 5)
    if case == "weighted":
        return cut(data).assign(w=lambda kept: 1 + np.arange(len(kept)) % 3)
    return data if case in ("incomplete_blocks", "slopes") else cut(data)


@cache
def fit_of(case, method="reml"):
    weights = "w" if case == "weighted" else None
    return hm.mixed(CASES[case][1], data_of(case), weights=weights, method=method)
