import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.anova import anova_lm

import hatmatrix as hm
from bench.agreement import close


def experiment(rows, **levels):
    random = np.random.default_rng(0)
    names = {name: np.array([f"{name}{k}" for k in range(count)]) for name, count in levels.items()}
    factors = {name: pd.Categorical(random.choice(some, rows)) for name, some in names.items()}
    return pd.DataFrame({**factors, "y": random.standard_normal(rows)})


@pytest.mark.parametrize(
    ("rows", "shape", "target"),
    [(60, (2, 2, 2), 1), (200_000, (4, 5, 6), 100)],
    ids=["60 rows", "200000 rows"],
)
def test_factorial_to_type_2_table(race, rows, shape, target):
    data, formula = experiment(rows, **dict(zip("abc", shape, strict=True))), "y ~ a * b * c"
    race.ours(lambda: hm.anova(hm.ols(formula, data)).ss.sort_index())
    race.against(
        "statsmodels",
        lambda: anova_lm(smf.ols(formula, data).fit(), typ=2).sum_sq.sort_index(),
        agree=close(),
        target=target,
    )


@pytest.mark.parametrize("levels", [10, 1000])
def test_one_way(figure, seconds, levels):
    tables = [experiment(rows, a=levels) for rows in (1_000_000, 2_000_000)]
    expected = stats.f_oneway(*(group.y for _, group in tables[0].groupby("a"))).statistic
    assert hm.anova(hm.ols("y ~ a", tables[0])).statistic["a"] == pytest.approx(expected)
    first, both = (
        seconds(lambda data=data: hm.anova(hm.ols("y ~ a", data))) * 1e3 for data in tables
    )
    figure("a million rows, and each further million", f"{first:.1f}, {both - first:.1f} ms")


def test_all_pairs_of_50_means(race):
    data = experiment(1000, a=50)
    data["y"] += data.a.cat.codes / 30
    samples = [group.y for _, group in data.groupby("a")]
    race.ours(lambda: hm.pairwise(hm.ols("y ~ a", data), "a").p)
    race.against(
        "scipy.stats.tukey_hsd",
        lambda: stats.tukey_hsd(*samples).pvalue[np.triu_indices(50, 1)],
        agree=close(1e-6),
        target=100,
    )
