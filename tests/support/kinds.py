"""A fit of every kind that can be saved, and all that a loaded one must answer alike."""

import numpy as np
import pandas as pd

import hatmatrix as hm


def table(seed, rows):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({name: random.uniform(1, 5, rows) for name in ("x", "z", "w", "a b")})
    data["g"] = random.permutation(np.resize(list("abc"), rows))
    data["firm"] = random.permutation(np.arange(rows) % 12)
    mean = 3 + data.x**1.5 * (1 + (data.g == "b") / 4) + data.z
    data["y"] = (mean + random.normal(0, 0.5, rows)) ** 1.3
    data["v"] = data.z + random.normal(size=rows)
    data["sick"] = np.where(random.random(rows) < data.z / 6, "yes", "no")
    data["high"] = data.x + data.z > 6
    data["visits"] = random.poisson(data.x * data.w * random.gamma(2, 0.5, rows))
    return data


NUMBERS = "x + z + w + `a b`"
FITS = {
    "ols": lambda d: hm.ols("log(y) ~ poly(x, 2)*g + ns(z, df=3) + scale(`a b`) + offset(w)", d),
    "ols_arrays": lambda d: hm.ols(d[["x", "z"]], d.y),
    "ols_aliased": lambda d: hm.ols("y ~ x + z + I(x + z) + C(g, Sum)", d),
    "ols_restricted": lambda d: hm.ols("y ~ x + z + w", d).restrict("z + w = 1"),
    "ols_robust": lambda d: hm.ols("y ~ x + g", d, covariance="HC3"),
    "ols_clustered": lambda d: hm.ols("y ~ x + z", d, cluster="firm"),
    "ols_weighted": lambda d: hm.ols("y ~ x + z", d, weights="w"),
    "ols_absorbed": lambda d: hm.ols("y ~ x + z", d, absorb=["firm", "g"]),
    "ols_responses": lambda d: hm.ols("y + v ~ x + g", d),
    "selected": lambda d: hm.best_subsets("y ~ (x + z + w + g)**2", d, criterion="bic").best(),
    "mixed": lambda d: hm.mixed("y ~ x + g + (z || firm) + (1 | firm:g)", d),
    "ridge": lambda d: hm.ridge(f"y ~ {NUMBERS} + g", d),
    "pcr": lambda d: hm.pcr(f"y ~ {NUMBERS}", d, components=2),
    "latent_root": lambda d: hm.latent_root(f"y ~ {NUMBERS}", d),
    "pls": lambda d: hm.pls(f"y ~ {NUMBERS}", d, components=2, folds="loo"),
    "pls_responses": lambda d: hm.pls(f"y + v ~ {NUMBERS}", d),
    "pls_preprocessed": lambda d: hm.pls(
        f"y + v ~ {NUMBERS}", d, preprocess=["msc", hm.savgol(3, 1), "snv"], scale_responses=True
    ),
    "ridge_intervals": lambda d: hm.ridge(f"y ~ {NUMBERS}", d, preprocess=hm.savgol(3, 1)),
    "pcr_by_tests": lambda d: hm.pcr(f"y ~ {NUMBERS}", d, components="t"),
    "pls_classes": lambda d: hm.pls(f"C(high) ~ {NUMBERS}", d),
    "box_cox": lambda d: hm.box_cox("y ~ x + z + g", d),
    "box_tidwell": lambda d: hm.box_tidwell("y ~ x + z + g", d, transform="x"),
    "logit": lambda d: hm.logit("sick ~ x + z + g", d),
    "logit_firth": lambda d: hm.logit("sick ~ x + z", d, firth=True, prevalence=0.1),
    "logit_separated": lambda d: hm.logit("high ~ x + z", d),
    "probit": lambda d: hm.probit("sick ~ x + z + g", d),
    "poisson": lambda d: hm.poisson("visits ~ x + g + offset(log(w))", d),
    "poisson_dispersed": lambda d: hm.poisson("visits ~ x + g", d, dispersion="estimate"),
    "negative_binomial": lambda d: hm.negative_binomial("visits ~ x + g + offset(log(w))", d),
}

QUESTIONS = {
    "predict": lambda m, new: m.predict(new),
    "mean": lambda m, new: m.predict(new, interval="mean"),
    "prediction": lambda m, new: m.predict(new, interval="prediction"),
    "smeared": lambda m, new: m.predict(new, kind="mean"),
    "coef": lambda m, new: m.coef,
    "table": lambda m, new: m.table().select_dtypes("number"),
    "test": lambda m, new: m.test(np.eye(len(m.coef))[-1:]).p,
    "outliers": lambda m, new: m.outliers(new),
    "transform": lambda m, new: m.transform(new),
}


def answers(model, new):
    """An array for each of the questions that this kind of model takes."""
    found = {}
    for name, question in QUESTIONS.items():
        try:
            found[name] = np.asarray(question(model, new), float)
        except (AttributeError, TypeError, ValueError):
            continue
    return found
