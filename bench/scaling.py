"""The jobs whose growth is timed: their data, their options, and what is asked of each result."""

import contextlib
import io
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
from sklearn.base import clone

import hatmatrix as hm
from hatmatrix import cli
from hatmatrix import sklearn as estimators

# Another number gives other data and other sizes. Tune on one, and report on another.
DRAW = int(os.environ.get("HATMATRIX_SCALING_DRAW", "0"))


class Shape(NamedTuple):
    rows: int
    columns: int = 5
    levels: int = 4  # of the factor f
    groups: int = 200  # g, within which lie three times as many of `inner`

    def drawn(self):
        factors = np.random.default_rng(DRAW).uniform(0.7, 1.3, 4) if DRAW else np.ones(4)
        return Shape(*(round(size * factor) for size, factor in zip(self, factors, strict=True)))


def table_of(shape, grouped):
    """Correlated columns, three of which matter, and a response of each kind."""
    random = np.random.default_rng([DRAW, *shape])
    rows, columns, levels, groups = shape
    x = random.standard_normal((rows, columns)) + 0.5 * random.standard_normal((rows, 1))
    f, g, inner = (random.integers(count, size=rows) for count in (levels, groups, 3))
    eta = 0.4 * (x[:, 0] + x[:, 1] - x[:, 2])
    if grouped:
        own = random.standard_normal((groups, 5))
        eta += own[g, 3] + own[g, inner] + own[g, 4] * x[:, 0] + random.standard_normal(levels)[f]
    y = eta + random.standard_normal(rows)
    u, v = random.uniform(1, 9, (2, rows))
    table = {f"x{j}": column for j, column in enumerate(x.T)}
    table |= {"f": np.char.add("f", f.astype(str)), "g": g, "inner": inner, "u": u, "v": v}
    table |= {"y": y, "positive": np.exp(y / 3), "curved": y + 3 * np.sqrt(u) + 9 / v}
    table["event"] = (eta + random.logistic(size=rows) > 0).astype(int)
    table["count"] = random.poisson(np.exp(eta))
    table["spread"] = random.poisson(np.exp(eta) * random.gamma(2, 0.5, rows))
    return pd.DataFrame(table)


def drawing(plot):
    def draw(result, _):
        np.ravel(plot(result))[0].figure.canvas.draw()
        plt.close("all")

    return draw


def command(*arguments):
    """In this process, so without the time that Python takes to start."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as e:
        assert cli.main(list(map(str, arguments))) == 0, e.getvalue()


# What is asked of a result and its table, in this order. Files go in the working folder.
STEPS = {
    "report": lambda result, _: str(result),
    "best": lambda found, _: found.best().table(),
    "save": lambda fit, _: fit.save("model.json"),
    "load": lambda *_: hm.load("model.json"),
    "load and predict": lambda _, table: hm.load("model.json").predict(table),
    "predict command": lambda *_: command("predict", "model.json", "t.parquet", "--format", "csv"),
    "intervals": lambda fit, table: fit.predict(table, interval="mean"),
    "evaluate": hm.evaluate,
    "cross_validate": lambda result, _: hm.cross_validate(result).figures,
    "profile": lambda fit, _: fit.profile(),
    "anova": lambda fit, _: hm.anova(fit),
    "means": lambda fit, _: hm.means(fit, "f"),
    "pairwise": lambda fit, _: hm.pairwise(fit, "f"),
    "random effects": lambda fit, _: fit.random_effects,
    "variance intervals": lambda fit, _: fit.variance_intervals(),
    "group effects": lambda fit, _: fit.group_effects,
    "plot.overview": drawing(hm.plot.overview),
    "plot.criterion": drawing(hm.plot.criterion),
    "plot.term_map": drawing(hm.plot.term_map),
    "plot.box_cox": drawing(hm.plot.box_cox),
}
ANY = ("report", "save", "load", "load and predict", "evaluate", "cross_validate")
WALD = (*ANY, "intervals", "anova")
TREATMENTS = ("means", "pairwise")
SEARCH = ("report", "best", "cross_validate")

# The power of a dimension that a job needs: a triangle of p columns costs p^2 for each row.
NEEDS = {"rows": 1, "columns": 2, "levels": 2, "groups": 1}
PLAIN, WITH_FACTOR, GROUPED = ("rows", "columns"), ("rows", "levels"), tuple(NEEDS)


@dataclass
class Job:
    function: Callable
    formula: str  # in which X stands for all the numeric columns
    shape: Shape
    steps: tuple[str, ...]
    dimensions: tuple[str, ...] = PLAIN
    options: dict = field(default_factory=dict)
    estimator: object = None

    def table(self, shape):
        return table_of(shape, grouped="f" in self.formula.split() or "groups" in self.dimensions)

    def interfaces(self, table):
        """By name, each call that does the job. The table is also in t.parquet."""
        names = [name for name in table if name.startswith("x")]
        formula = self.formula.replace("X", " + ".join(names))
        sources = {"pandas": table, "Polars": pl.from_pandas(table), "Parquet": "t.parquet"}
        calls = {
            name: lambda source=source: self.function(formula, source, **self.options)
            for name, source in sources.items()
        }
        if self.function not in (hm.stepwise, hm.box_cox, hm.box_tidwell):
            calls["command"] = lambda: command(*self._arguments(formula))
        response, terms = self.formula.split(" ~ ")
        if terms == "X":
            x, y = table[names].to_numpy(), table[response].to_numpy()
            given = {
                option: [table[name].to_numpy() for name in value] if type(value) is list else value
                for option, value in self.options.items()
            }
            calls["arrays"] = lambda: self.function(x, y, **given)
            if self.estimator is not None:
                calls["scikit-learn"] = lambda: clone(self.estimator).fit(x, y)
        return calls

    def _arguments(self, formula):
        if self.function is hm.best_subsets:
            arguments = ["select", "t.parquet", formula]
        else:
            arguments = ["fit", "t.parquet", formula, "--model", self.function.__name__]
        for option, value in self.options.items():
            flag = "--" + option.replace("_", "-")
            for each in value if type(value) is list else [value]:
                arguments.append(flag if each is True else f"{flag}={each}")
        return arguments


def search(formula, shape, dimensions=PLAIN, steps=SEARCH, estimator=None, **options):
    if estimator:
        estimator = estimator(**{name: options[name] for name in options.keys() - {"model"}})
    return Job(hm.best_subsets, formula, shape, steps, dimensions, options, estimator)


def stepwise(response, model):
    options = {"model": model, "criterion": "bic"}
    return Job(hm.stepwise, f"{response} ~ X", Shape(2_000, 4), SEARCH[::2], options=options)


def absorbing(*cluster):
    options = {"absorb": ["g", "f"]} | ({"cluster": list(cluster)} if cluster else {})
    steps = ("report", "anova") if cluster else (*WALD, "group effects", "plot.overview")
    return Job(hm.ols, "y ~ X", Shape(30_000, 4, 12, 600), steps, GROUPED, options)


def mixed(terms, *steps):
    steps = (*WALD, "random effects", *steps)
    return Job(hm.mixed, f"y ~ X + {terms}", Shape(8_000, 3, 4, 150), steps, GROUPED)


TALL, BIASED = Shape(10_000), Shape(1_000, 20)
SEARCH_PLOTS = (*SEARCH, "plot.criterion", "plot.term_map")
JOBS = {
    "ols": Job(
        hm.ols, "y ~ X", TALL, (*WALD, "predict command"), estimator=estimators.LinearRegression()
    ),
    "logit": Job(hm.logit, "event ~ X", TALL, (*WALD, "plot.overview")),
    "probit": Job(hm.probit, "event ~ X", TALL, WALD),
    "poisson": Job(hm.poisson, "count ~ X", TALL, (*WALD, "profile", "plot.overview")),
    "poisson_factor": Job(hm.poisson, "count ~ X + f", TALL, (*WALD, *TREATMENTS), WITH_FACTOR),
    "negative_binomial": Job(hm.negative_binomial, "spread ~ X", TALL, (*WALD, "profile")),
    "firth": Job(hm.logit, "event ~ X", Shape(1_000, 3), (*ANY, "profile"), PLAIN, {"firth": True}),
    "mixed_intercepts": mixed("f + (1 | g)", *TREATMENTS, "predict command", "plot.overview"),
    "mixed_slopes": mixed("f + (x0 | g)", *TREATMENTS, "variance intervals"),
    "mixed_nested": mixed("f + (1 | g/inner)", *TREATMENTS),
    "mixed_crossed": mixed("(1 | g) + (1 | f)"),
    "absorbed": absorbing(),
    "absorbed_one_way": absorbing("g"),
    "absorbed_two_way": absorbing("g", "f"),
    "box_cox": Job(hm.box_cox, "positive ~ X", TALL, (*ANY, "plot.box_cox")),
    "box_tidwell": Job(
        hm.box_tidwell, "curved ~ X + u + v", Shape(4_000), ANY, PLAIN, {"transform": ["u", "v"]}
    ),
    "ridge": Job(hm.ridge, "y ~ X", BIASED, ANY, estimator=estimators.RidgeCV(scale=True)),
    "pcr": Job(hm.pcr, "y ~ X", BIASED, ANY, estimator=estimators.PCR()),
    "pls": Job(hm.pls, "y ~ X", BIASED, ANY, estimator=estimators.PLS()),
    "subsets_wide": search(
        "y ~ X", Shape(2_000, 50), PLAIN, SEARCH_PLOTS, estimators.BestSubset, max_size=3
    ),
    "subsets_ridge": search(
        "y ~ X", Shape(500, 60), estimator=estimators.BestSubset, max_size=3, ridge=50.0
    ),
    "subsets_factor": search("y ~ X + f", Shape(10_000, 8, 12), WITH_FACTOR, criterion="bic"),
    "subsets_logit": search(
        "event ~ X",
        Shape(2_000, 4),
        estimator=estimators.BestSubsetClassifier,
        model="logit",
        criterion="bic",
    ),
    "subsets_poisson": search("count ~ X", Shape(2_000, 4), model="poisson", max_size=3),
    "stepwise_logit": stepwise("event", "logit"),
    "stepwise_negative_binomial": stepwise("spread", "negative_binomial"),
}
