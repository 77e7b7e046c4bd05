"""One call of every model and of every analysis that passes over rows, each giving numbers."""

import numpy as np
import pandas as pd

import hatmatrix as hm

TERMS = "x + z + g + x:g"


def example(seed, rows):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({name: random.uniform(1, 5, rows) for name in "xzw"})
    data["g"] = random.permutation(np.resize(list("abc"), rows))
    data["y"] = (
        3 + data.x**1.5 * (1 + (data.g == "b")) + data.z + random.normal(0, 0.5, rows)
    ) ** 1.3
    data["event"] = 1.0 * (random.random(rows) < data.z / 6)
    return data


def linear(data, **options):
    return hm.ols(f"y ~ {TERMS}", data, **options)


def logit(data, **options):
    return hm.logit("event ~ x + z + g", data, **options)


def found(data, **options):
    return hm.best_subsets(f"y ~ {TERMS}", data, **options)


# What depends neither on the order of the rows, nor on the origins and units of x and z, nor on
# the baseline of g.
INVARIANT = {
    "ols": lambda d, **o: linear(d, **o).overall_test.statistic,
    "robust": lambda d, **o: hm.anova(linear(d, covariance="HC3", **o)).statistic[:-1],
    "anova": lambda d, **o: hm.anova(linear(d, **o)).ss,
    "pairwise": lambda d, **o: np.sort(hm.pairwise(linear(d, **o), "g").p),
    "influence": lambda d, **o: np.sort(hm.influence(linear(d, **o)), axis=0),
    "breusch_pagan": lambda d, **o: hm.breusch_pagan(linear(d, **o)).statistic,
    "vif": lambda d, **o: hm.collinearity(hm.ols("y ~ x + z + g", d, **o)).vif,
    "best_subsets": lambda d, **o: found(d, n_best=2, **o).table().rss,
    "stepwise": lambda d, **o: hm.stepwise(f"y ~ {TERMS}", d, **o).steps.statistic,
    "ridge": lambda d, **o: hm.ridge("y ~ x + z", d, penalty=3, **o).loo,
    "pcr": lambda d, **o: hm.pcr("y ~ x + z", d, components=1, **o).rss,
    "pls": lambda d, **o: np.sort(hm.pls("y ~ x + z", d, components=1, **o).fitted),
    "latent_root": lambda d, **o: hm.latent_root("y ~ x + z", d, **o).rss,
    "box_cox": lambda d, **o: hm.box_cox(f"y ~ {TERMS}", d, **o).interval,
    "logit": lambda d, **o: hm.anova(logit(d, **o)).deviance,
    "firth": lambda d, **o: np.sort(logit(d, firth=True, **o).fitted),
}
ALL = INVARIANT | {
    "table": lambda d, **o: linear(d, cluster="g", **o).coef,
    "blus": lambda d, **o: hm.blus(linear(d, **o)),
    "dfbetas": lambda d, **o: hm.dfbetas(linear(d, **o)),
    "durbin_watson": lambda d, **o: hm.durbin_watson(linear(d, **o)).p,
    "lack_of_fit": lambda d, **o: hm.lack_of_fit(hm.ols("y ~ I(g == 'a')", d, **o)).statistic,
    "cross_validate": lambda d, **o: hm.cross_validate(found(d, **o), folds=3).table(),
    "inclusion": lambda d, **o: hm.inclusion(found(d, **o), repeats=2),
    "permutation_test": lambda d, **o: hm.permutation_test(found(d, **o), repeats=2).statistic,
    "ridge_path": lambda d, **o: hm.ridge(f"y ~ {TERMS}", d, penalty=1, grid=[1, 9], **o).path(),
    "pls_cv": lambda d, **o: hm.pls(f"y ~ {TERMS}", d, folds=3, **o).cv,
    "box_tidwell": lambda d, **o: hm.box_tidwell("y ~ x + z + g", d, transform="x", **o).table(),
    "marginal_effects": lambda d, **o: hm.marginal_effects(logit(d, **o)),
}
