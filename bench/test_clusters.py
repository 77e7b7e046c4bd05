"""Clustered errors with many clusters, one way and two."""

import numpy as np
import pandas as pd
import pytest

import hatmatrix as hm
from bench.agreement import close

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")  # from pyfixest


def panel(rows, persons, years, columns, in_order):
    random = np.random.default_rng(0)
    person, year = random.integers(persons, size=rows), random.integers(years, size=rows)
    if in_order:
        person.sort()
    shape = columns + 1
    values = random.normal(size=(persons, shape))[person] + random.normal(size=(years, shape))[year]
    values += random.normal(size=values.shape)
    names = [*(f"x{j}" for j in range(columns)), "y"]
    data = pd.DataFrame(values, columns=names).assign(person=person, year=year)
    return "y ~ " + " + ".join(names[:-1]), data


@pytest.mark.parametrize("cluster", [["person"], ["person", "year"]], ids="+".join)
@pytest.mark.parametrize(
    "shape",
    [(2_000_000, 200_000, 20, 5, False), (1_000_000, 5000, 300, 12, True)],
    ids=["200000 persons", "5000 persons in order"],
)
def test_many_clusters(race, shape, cluster):
    pyfixest = pytest.importorskip("pyfixest")
    formula, data = panel(*shape)
    race.ours(lambda: hm.ols(formula, data, cluster=cluster).table()["se"].to_numpy())
    race.against(
        "pyfixest",
        lambda: pyfixest.feols(formula, data, vcov={"CRV1": "+".join(cluster)}).se().to_numpy(),
        agree=close(),
    )
