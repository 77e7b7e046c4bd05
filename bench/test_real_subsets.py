"""The search on hard real problems. The unseen ones played no part in settling any constant."""

import time

import pandas as pd
import pytest

import hatmatrix as hm
from bench import problems
from tests.support.reference import outside


def numeric(file, response, columns):
    table = pd.read_csv(outside(file)).select_dtypes("number").dropna(axis=1)
    return table.drop(columns=response).to_numpy(float)[:, columns], table[response].to_numpy(float)


def crime_for(response, columns):
    x, _ = problems.crime(100)
    return x[:, [j for j in columns if j != response]], x[:, response]


# By name: the data, and the criterion, or None for every size.
TARGETS = {
    "crime 100, BIC": (lambda: problems.crime(100), "bic"),
    "diabetes 64": (lambda: problems.diabetes(64), None),
}
UNSEEN = {
    "crime, last 78, BIC": (lambda: problems.crime(78, 22), "bic"),
    "crime, last 70, AIC": (lambda: problems.crime(70, 30), "aic"),
    "crime, last 66": (lambda: problems.crime(66, 34), None),
    "crime 72 for another column, BIC": (lambda: crime_for(90, range(72)), "bic"),
    "diabetes, middle 54": (lambda: problems.diabetes(54, 5), None),
    "tecator moisture 52, BIC": (lambda: problems.tecator(52, "moisture"), "bic"),
    "cells": (lambda: numeric("cells.csv", "avg_inten_ch_1", slice(None)), None),
    "AR 120, BIC, seed 5": (lambda: problems.autoregressive(120, 5), "bic"),
    "AR 72, seed 5": (lambda: problems.autoregressive(72, 5), None),
    "noise 200, BIC, seed 5": (lambda: problems.noise(200, 5), "bic"),
    "half true 70, seed 5": (lambda: problems.half_true(70, 5), None),
}


@pytest.mark.parametrize("name", [*TARGETS, *UNSEEN])
def test_proved_in_the_default_time(figure, name):
    make, criterion = (TARGETS | UNSEEN)[name]
    x, y = make()
    start = time.perf_counter()
    found = hm.best_subsets(x, y, criterion=criterion)
    seconds = time.perf_counter() - start
    assert found.proven
    # No peer finishes the largest of these, so the check is a search of the columns in reverse.
    mirrored = hm.best_subsets(x[:, ::-1], y, criterion=criterion)
    assert [s.loss for s in found.subsets] == pytest.approx(
        [s.loss for s in mirrored.subsets], 1e-8
    )
    figure("seconds to prove", f"{seconds:.2f}")
