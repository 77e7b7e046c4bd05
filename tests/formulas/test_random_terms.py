"""Terms with a bar: how they are read, bound to the data and stored."""

import numpy as np
import pandas as pd
import pytest

import hatmatrix as hm
from hatmatrix.design import prepare
from hatmatrix.formulas.schema import Schema

ROWS = np.arange(24)
DATA = pd.DataFrame(
    {"y": np.sin(ROWS), "x": ROWS + 1.0, "f": [*"pqr"] * 8, "a": ROWS // 8, "b": ROWS // 2 % 4 / 2}
)


def described(schema):
    return [(bar.group, bar.intercept, bar.slope_names, bar.correlated) for bar in schema.bars]


@pytest.mark.parametrize(
    ("right", "names", "bars"),
    [
        ("(1|a)", ["Intercept"], [("a", True, (), True)]),
        ("(1 | a) - 1 + x", ["x"], [("a", True, (), True)]),
        ("(1|a/b) + (1|a)", ["Intercept"], [("a", True, (), True), ("a:b", True, (), True)]),
        ("0 + (x | a:b)", [], [("a:b", True, ("x",), True)]),
        ("(0 + log(x) | C(a))", ["Intercept"], [("C(a)", False, ("log(x)",), True)]),
        ("(x + f || a)", ["Intercept"], [("a", True, ("x", "f[T.q]", "f[T.r]"), False)]),
        ("(f - 1 | a)", ["Intercept"], [("a", False, ("f[p]", "f[q]", "f[r]"), True)]),
        ("a + (1 + (x > 3) | a)", ["Intercept", "a"], [("a", True, ("I(x > 3)[T.True]",), True)]),
        (". - f + (x | a/b)", ["Intercept", "x"], [(g, True, ("x",), True) for g in ("a", "a:b")]),
    ],
)
def test_what_a_bar_means_and_that_it_is_stored(right, names, bars):
    schema = prepare(f"y ~ {right}", DATA, random=True).schema
    for own in (schema, Schema.from_json(schema.to_json())):
        assert (list(own.names), described(own), own.formula) == (names, bars, f"y ~ {right}")


def test_groups_may_have_any_number_of_levels():
    data = {"y": np.arange(24_000.0), "g": np.arange(24_000) // 2}
    schema = prepare("y ~ (1 | g)", data, random=True).schema
    assert len(Schema.from_json(schema.to_json()).bars[0].factors[0].levels) == 12_000


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x | a", "own brackets"),
        ("x * (1 | a)", "own brackets"),
        ("(1 | a):x", "own brackets"),
        ("x - (1 | a)", "own brackets"),
        ("x: + (1 | a)", "own brackets"),
        ("((1 | a) + x)", "own brackets"),
        ("(| a)", "own brackets"),
        ("(1 | a | b)", "out of place"),
        ("(1 | a", "cannot read"),
        ("(1 |)", "ends too soon"),
        ("(0 | a)", "lacks its effects"),
        ("(x | 1)", "lacks its effects or its groups"),
        ("(. | a)", "the dot"),
        ("(1 | y)", "both sides"),
        ("(y | a)", "both sides"),
        ("(1 | c)", "no column 'c'"),
        ("(offset(x) | a)", "a term of its own"),
    ],
)
def test_mistakes(right, message):
    with pytest.raises(hm.FormulaError, match=message):
        prepare(f"y ~ {right}", DATA, random=True)


@pytest.mark.parametrize("estimator", [hm.ols, hm.ridge, hm.poisson, hm.best_subsets])
def test_other_estimators_name_the_one_that_takes_a_bar(estimator):
    with pytest.raises(hm.FormulaError, match=r"only hm\.mixed"):
        estimator("y ~ x + (1 | a)", DATA)


@pytest.mark.parametrize("term", ["I(x < 4 | a == 2)", "((x < 4) || (a == 2))", "(x < 4 | a == 2)"])
def test_a_bar_in_a_condition_means_or(term):
    either = DATA.assign(z=(DATA.x < 4) | (DATA.a == 2))
    assert hm.ols(f"y ~ {term}", DATA).rss == pytest.approx(hm.ols("y ~ z", either).rss)
