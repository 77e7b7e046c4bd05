"""Absorbed factors: persons and years, with errors clustered by person."""

import numpy as np
import pandas as pd
import pytest

import hatmatrix as hm
from bench.agreement import close

# The persons, years and regressors; whether the rows are shuffled, and whether the ids are text.
PANELS = {
    "200,000 persons": (200_000, 20, 3, False, False),
    "shuffled": (200_000, 20, 3, True, False),
    "text ids": (200_000, 20, 3, False, True),
    "10 regressors": (200_000, 20, 10, False, False),
    "a million persons": (1_000_000, 20, 3, True, False),
}


def panel(persons, years, regressors, shuffled, text, rows=5_000_000):
    """Each person has as many rows, in years drawn at random."""
    random = np.random.default_rng(0)
    person, year = np.arange(rows) % persons, random.integers(years, size=rows)
    person = random.permutation(person) if shuffled else np.sort(person)
    ability = random.standard_normal(persons)[person]
    x = {f"x{j}": ability + random.standard_normal(rows) for j in range(regressors)}
    y = sum(x.values()) + ability + year / 10 + random.standard_normal(rows)
    data = pd.DataFrame({"y": y, **x, "person": person, "year": 2000 + year})
    if text:
        data["person"] = "p" + data.person.astype(str)
    return data, f"y ~ {' + '.join(x)}"


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # from pyfixest
@pytest.mark.parametrize("case", PANELS)
def test_absorbed_and_clustered(race, case):
    from pyfixest import feols

    data, formula = panel(*PANELS[case])

    def ours():
        fit = hm.ols(formula, data, absorb=["person", "year"], cluster="person")
        return fit.table()[["estimate", "se"]].to_numpy().T

    def peer():
        fit = feols(f"{formula} | person + year", data, vcov={"CRV1": "person"})
        return np.array([fit.coef(), fit.se()])

    def agree(answer, theirs):
        close(1e-8)(answer[0], theirs[0])
        # Under some values of PYTHONHASHSEED, pyfixest leaves the years out of its n - k.
        close(3e-6)(answer[1], theirs[1])

    race.ours(ours)
    race.against("pyfixest", peer, agree=agree, target=10 if case == "200,000 persons" else None)


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # from pyfixest
@pytest.mark.parametrize("cluster", [["person"], ["person", "year"]], ids="+".join)
def test_few_clusters(race, cluster):
    """With few clusters hatmatrix also goes through each one for the df, and pyfixest does not."""
    from pyfixest import feols

    data, formula = panel(500, 14, 5, shuffled=True, text=False, rows=32_000)

    def ours():
        fit = hm.ols(formula, data, absorb=["person", "year"], cluster=cluster)
        return fit.table()[["estimate", "se"]].to_numpy().T

    def peer(by=cluster):
        fit = feols(f"{formula} | person + year", data, vcov={"CRV1": "+".join(by)})
        return np.array([fit.coef(), fit.se()])

    def agree(answer, theirs):
        close(1e-8)(answer[0], theirs[0])
        # pyfixest lets a two-way error fall below a one-way error, and may leave the years out of
        # its n - k.
        largest = np.max([theirs[1], *(peer([name])[1] for name in cluster)], axis=0)
        close(3e-4)(answer[1], largest)

    race.ours(ours)
    race.against("pyfixest", peer, agree=agree)
