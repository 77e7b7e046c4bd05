"""A formula has a fixed set of functions, and Python never runs its text."""

import builtins

import pytest

import hatmatrix as hm

CARS = hm.datasets.load("mtcars")


@pytest.mark.parametrize(
    "formula",
    [
        "log(mpg) ~ I(wt**2 + 1) + np.sqrt(hp) + offset(qsec / 100)",
        "mpg ~ C(cyl, Sum) + relevel(factor(gear), ref='4') + cut(wt, c(0, 3, 6))",
        "mpg ~ poly(wt, 2) + bs(hp, df=4) + cr(disp, df=3) + scale(qsec)",
        "mpg ~ I(wt if am > 0 else 0) + I(cyl %in% c(4, 6))",
    ],
)
def test_no_formula_reaches_eval(formula, monkeypatch):
    expected = hm.ols(formula, CARS).predict(CARS)  # also finishes the imports, which use exec
    with monkeypatch.context() as patch:
        patch.delattr(builtins, "eval")
        patch.delattr(builtins, "exec")
        # Another spelling, so that no cached parse can answer.
        found = hm.ols(formula.replace("(", "( "), CARS).predict(CARS)
    assert found.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "term", ["mine(wt)", "I(wt * mine)", "eval('wt')", "print(wt)", "np.load('wt')", "wt.__class__"]
)
def test_a_formula_reaches_no_other_function_or_variable(term, monkeypatch):
    calls = []
    monkeypatch.setattr(builtins, "mine", calls.append, raising=False)  # visible from any scope
    with pytest.raises((hm.FormulaError, hm.DataError)):
        hm.ols(f"mpg ~ {term}", CARS)
    assert not calls
