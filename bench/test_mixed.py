"""Whole calls of `hm.mixed`, with Satterthwaite's df, beside lme4's fit without them."""

import numpy as np
import pandas as pd
import pytest

import hatmatrix as hm
from bench.peers import run_r
from tests.support.reference import outside

SHAPES = {
    "intercepts": ("(1 | g)", 1_000_000, 50),
    "slopes": ("(x1 | g)", 1_000_000, None),
    "nested": ("(1 | g) + (1 | part)", 1_000_000, None),
    "nested and crossed with slopes": ("(1 | part) + (x1 | g) + (1 | year)", 200_000, None),
}


def grouped(rows, terms):
    """Groups of about 50 rows, each in ten parts, and twenty years that cross them."""
    random = np.random.default_rng(0)
    part, year = random.integers(rows // 5, size=rows), random.integers(20, size=rows)
    data = pd.DataFrame(random.standard_normal((rows, 3)), columns=["x1", "x2", "x3"])

    def effects(codes):
        return random.standard_normal(codes.max() + 1)[codes]

    y = data.sum(axis=1) + random.standard_normal(rows) + effects(part // 10)
    for name, effect in [
        ("x1", data.x1 * effects(part // 10)),
        ("part", effects(part)),
        ("year", effects(year)),
    ]:
        y += 0.5 * effect * (name in terms)
    return data.assign(y=y, g=part // 10, part=part, year=year)


def against_lme4(race, formula, data, factors, target):
    def agree(fit, theirs):
        deviance, sigma, last = theirs
        assert deviance - 0.01 < fit.deviance < deviance + 1e-6
        assert fit.sigma == pytest.approx(sigma, rel=1e-4)
        assert fit.table().estimate.iloc[-1] == pytest.approx(last, rel=1e-3)

    columns = [f"{name} = factor({name})" if name in factors else name for name in data]
    race.against(
        "lme4",
        lambda: run_r(
            f"lmer({formula}, data)",
            packages=["lme4"],
            setup=f"data <- data.frame({', '.join(columns)})",
            answer="c(REMLcrit(result), sigma(result), unname(tail(fixef(result), 1)))",
            **{name: data[name].to_numpy() for name in data},
        ),
        agree=agree,
        target=target,
    )


def test_insteval(race):
    data = pd.read_csv(outside("insteval.csv"))[["y", "service", "dept", "s", "d"]]
    race.ours(lambda: hm.mixed("y ~ C(service) * C(dept) + (1 | s) + (1 | d)", data))
    against_lme4(race, "y ~ service * dept + (1 | s) + (1 | d)", data, set(data) - {"y"}, 10)


@pytest.mark.parametrize("shape", SHAPES)
def test_many_groups(race, shape):
    terms, rows, target = SHAPES[shape]
    data, formula = grouped(rows, terms), f"y ~ x1 + x2 + x3 + {terms}"
    race.ours(lambda: hm.mixed(formula, data))
    against_lme4(race, formula, data, {"g", "part", "year"}, target)


def test_nested_time_is_linear(figure, seconds):
    terms = SHAPES["nested"][0]
    tables = [grouped(rows, terms) for rows in (500_000, 2_000_000)]
    small, large = (seconds(lambda t=t: hm.mixed(f"y ~ x1 + {terms}", t)) for t in tables)
    figure("time for four times the rows and groups", f"{large / small:.1f} times")
