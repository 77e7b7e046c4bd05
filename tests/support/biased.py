"""The problems of tests/reference/biased.R."""

import numpy as np

import hatmatrix as hm

_COLUMNS = {
    "longley": (slice(1, None), slice(1)),
    "cement": (slice(4), slice(4, None)),
    "gasoline": (slice(1, None), slice(1)),
    "oliveoil": (slice(5), slice(5, None)),
}
NAMES = list(_COLUMNS)


def problem(name):
    return tuple(hm.datasets.load(name).iloc[:, columns] for columns in _COLUMNS[name])


def stored_rows(x):
    return np.arange(0, x.shape[1], 20 if x.shape[1] > 100 else 1)
