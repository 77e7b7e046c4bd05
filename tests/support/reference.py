"""Answers and data that the tests and benchmarks are held against."""

import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest


@cache
def r_answers(topic):
    """What tests/reference/<topic>.R wrote."""
    path = Path(__file__).parents[1] / "reference" / f"{topic}.json"
    return json.loads(path.read_text(encoding="utf-8"))


def outside(name):
    """The path of a data file that the project does not carry; skips where there is none."""
    folder = os.environ.get("HATMATRIX_REFERENCE_DATA")
    if not folder:
        pytest.skip("HATMATRIX_REFERENCE_DATA does not name the folder of outside data")
    return Path(folder) / name


def digits(found, certified):
    """The least log relative error, up to 15; the absolute error where the value is zero."""
    errors = np.abs(np.asarray(found) - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(max(np.max(errors), 1e-15))
