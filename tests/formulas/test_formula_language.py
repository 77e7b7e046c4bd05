"""R's everyday formulas, names as typed, formulas that read back, and the limits on their text."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hatmatrix as hm
from hatmatrix import DataError, FormulaError
from hatmatrix.design import prepare
from hatmatrix.formulas import limits
from hatmatrix.formulas.naming import Names
from hatmatrix.formulas.powers import ShiftedPower

D = pd.DataFrame(
    {
        "y": [1, 3, 2, 5, 4, 7],
        "x": [1.0, 2, 3, 4, 5, 6],
        "z": [1.0, 0, 0, 1, 1, 0],
        "k": [4, 6, 8] * 2,
        "g": list("aabbcc"),
    }
)


def values(code, data=D):
    return prepare(f"y ~ I({code})", data).block().x_matrix()[:, 0]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x > 1 & x < 5", [0, 1, 1, 1, 0, 0]),
        ("(x > 1) & ~(x >= 5)", [0, 1, 1, 1, 0, 0]),
        ("x < 2 || x > 3 && z == 0", [1, 0, 0, 0, 0, 1]),
        ("!x > 2 & z", [1, 0, 0, 0, 0, 0]),
        ("!g %in% c('a', 'b')", [0, 0, 0, 0, 1, 1]),
        ("(x & z) == 0", [0, 1, 1, 0, 0, 1]),
        ("1 < x <= 5 != k + 1", [0, 1, 1, 0, 1, 0]),
        ("2 * x %% 3", [2, 4, 0, 2, 4, 0]),
        ("-x %/% 2", [-1, -1, -2, -2, -3, -3]),
        ("-x^2 + 2^-1", 0.5 - D.x**2),
        ("x %in% c(1:3, 6)", [1, 1, 1, 0, 0, 1]),
        ("as.integer(x / 2) + as.numeric(x > 5)", [0, 1, 1, 2, 2, 4]),
        ("as.character(k) == '6'", [0, 1, 0, 0, 1, 0]),
        ("x.clip(2, 3) + np.round(x / 4, decimals=0)", [2, 2, 4, 4, 4, 5]),
    ],
)
def test_operators_bind_as_in_r(code, expected):
    assert_array_equal(values(code), expected)
    (name,) = hm.ols(f"y ~ I({code})", D).terms
    assert_array_equal(values(name), expected)


@pytest.mark.parametrize(
    ("term", "rss", "last"),
    [
        ('relevel(factor(k), ref="6")', 21, "[T.8]"),
        ("cut(x, c(0,2,4,6))", 11, "[T.(4,6]]"),
        ("cut(x, 3)", 11, "[T.(4.33,6]]"),
        ("cut(x, seq(1, 7, by=2), right=F, labels=c('p', 'o', 'n'))", 11, "[T.n]"),
        ("poly(x, 2, raw=T)", 4.521429, "[1]"),
        ('I(g %in% c("a","b"))', 13.25, "[T.True]"),
        ("(x > 3)", 6.666667, "[T.True]"),
        ("ordered(k)", 21, ".Q]"),
        ("as.character(k)", 21, "[T.8]"),
        ("factor(k, levels=c(8, 6, 4), labels=c('hi', 'mid', 'lo'))", 21, "[T.lo]"),
        ("interaction(x > 3, z)", 1, "[T.TRUE.1]"),
    ],
)
def test_everyday_terms_of_r(term, rss, last):
    fit = hm.ols(f"y ~ {term}", D)
    assert_allclose(fit.rss, rss, rtol=1e-6)
    assert fit.coef.index[-1].endswith(last)
    assert_allclose(fit.predict(D[3:]), np.asarray(fit.fitted)[3:])
    assert fit.design.schema.term_positions(term, "include") == [0]
    assert_allclose(hm.ols(fit.design.schema.select([0]).formula, D).coef, fit.coef)


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("-1 + x", ["x"]),
        ("x - 0", ["Intercept", "x"]),
        ("0 + x + 1", ["Intercept", "x"]),
        ("x + -z - -k", ["Intercept", "x", "k"]),
        ("x*z - x:z + k %in% x", ["Intercept", "x", "z", "k:x"]),
        ("0 + k:(x + z)^(2) - k:x", ["k:z", "k:x:z"]),
        ("0 + x/z:k", ["x", "x:z:k"]),
    ],
)
def test_signs_and_operators_between_terms(right, names):
    assert list(prepare(f"y ~ {right}", D).schema.names) == names


def test_names_are_found_as_typed():
    assert_allclose(hm.ols("y ~ x + I(x^2)", D).test("I(x^2) = 0").p, 0.686871, rtol=1e-5)
    names = Names(["a b", "ab", "x-z:C(g, Treatment('b'))[T.a]"])
    assert names.find('C(g,Treatment("b"))[T.a] : `x-z`') == 2
    assert [names.find(name) for name in ("`a b`", "ab", "a  b")] == [0, 1, None]


@pytest.mark.parametrize("name", ["x-z", "a  b", "1", ".", "a`b", "a\\", "a~b", "log(z)", "not"])
def test_a_formula_reads_back_whatever_the_names(name):
    data = D[["y", "x", "z"]].rename(columns={"x": name})
    fits = [
        hm.best_subsets("y ~ .", data).best(size=1),
        hm.ols("y ~ .", data, intercept=False),
        hm.ols("y ~ .", data, offset=name),
        hm.ols("y ~ {z + 1}", data, offset=name, intercept=False),
    ]
    for fit in fits:
        pd.testing.assert_series_equal(hm.ols(fit.formula, data).coef, fit.coef)


def test_the_formula_says_what_the_dot_left_out():
    data = D.drop(columns="g")
    assert hm.ols("y ~ .", data, weights="k").formula == "y ~ . - k"
    assert hm.ols("y ~ .^2", data, weights="k").formula == "y ~ (. - k)^2"
    assert prepare("y + k ~ .", data).schema.response(1).formula == "k ~ x + z"


def test_chosen_powers_read_back():
    power = ShiftedPower(0.5, 3.0, -1 / 3)
    schema = prepare("y ~ {x + 1}", D).schema.transformed(0, "x", power)
    block = prepare(schema.with_response_name("y", power).formula, D).block()
    assert_allclose(block.x_matrix()[:, 0], power(D.x + 1))
    assert_allclose(block.y_matrix()[:, 0], (power(D.y) - 1) * -3)


@pytest.mark.parametrize(
    "term",
    ["np.clip(x, 0, 1, z)", "np.round(x, 0, z)", "x.round(0, z)", "np.exp(x, out=z)", "x.abs(z)"],
)
def test_no_term_writes_into_the_data(term):
    data = {name: D[name].to_numpy().copy() for name in "yxz"}
    with pytest.raises(FormulaError):
        hm.ols(f"y ~ {term}", data)
    assert_array_equal(data["z"], D.z)


def test_long_integers_are_exact():
    data = D.assign(id=10**18 + 20 * np.array([0, 0, 1, 1, 2, 2]))
    for code in ("id == 1000000000000000020", "id %in% c(10^18 + 20, 3)", "id %% 40 / 20"):
        assert_array_equal(values(code, data), [0, 0, 1, 1, 0, 0])
    fit = hm.ols("y ~ relevel(factor(id), ref='1000000000000000020')", data)
    assert_allclose(fit.coef, [3.5, -1.5, 2])
    assert_allclose(fit.predict({"id": [10**18 + 40]}), 5.5)
    with pytest.raises(DataError, match="too few digits"):
        fit.predict({"id": [1e18 + 40]})


def test_comparisons_agree_with_pandas():
    data = D.assign(g=pd.Categorical(D.g, list("cab"), ordered=True), v=np.float32(D.x / 10))
    assert_array_equal(values("g > 'c'", data), data.g > "c")
    assert_array_equal(values("v > 0.1", data), data.v > 0.1)


@pytest.mark.parametrize("by_formula", [True, False])
def test_new_rows_must_keep_dates_durations_and_numbers_apart(by_formula):
    spans = pd.to_timedelta(D.x, unit="D")
    kinds = [D.x, spans, pd.Timestamp("2020-01-01") + spans]
    for fitted in kinds:
        data = D.assign(x=fitted)
        fit = hm.ols("y ~ x", data) if by_formula else hm.ols(data[["x"]], data.y)
        for new in kinds:
            if new is fitted:
                assert_allclose(fit.predict(new.to_frame()), fit.fitted)
            else:
                with pytest.raises(DataError, match=r"x held .* in the fit"):
                    fit.predict(new.to_frame())


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x + Error(g/k)", "random="),
        ("I(0 < (1 < x < 4) < 2)", "use &"),
        ("is.na(x)", "missing values"),
        ("I(k %in% c('4'))", "numbers with text"),
        ("bs(x, knots=np.linspace(0, 1, 10**10))", "limit"),
        ("I(x %in% 1:1e12)", "limit"),
        ("I(x + 9**9**9**9 + 'a' * 10**10)", "cannot use"),
        ("x.astype('U99999999')", "type must be"),
        ("-" * 10_000 + "x", "limit"),
        ("I(" + "-" * 10_000 + "x)", "limit"),
        ("(" * 5000 + "x" + ")" * 5000, "limit"),
        ("log(" * 5000 + "x" + ")" * 5000, "limit"),
        ("I(" + "x + " * 5000 + "x)", "limit"),
        ("I(g == '" + "a" * 10**6 + "')", "limit"),
        ("x^" + "9" * 5000, "crosses terms"),
    ],
    ids=lambda text: text[:20],
)
def test_a_refusal_is_short_and_names_its_cause(right, message):
    with pytest.raises(FormulaError, match=message) as refusal:
        hm.ols(f"y ~ {right}", D)
    assert len(str(refusal.value)) < 1000


def test_too_many_interactions_are_refused():
    with pytest.raises(FormulaError, match="100,000 terms"):
        hm.ols("v0 ~ .**3", {f"v{i}": np.ones(200) for i in range(101)})


def test_the_memory_of_a_container_is_obeyed(monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda: 1e8)
    with pytest.raises(DataError, match=r"may use 0\.1 GB"):
        prepare(np.broadcast_to(1.0, (2000, 2000)), np.ones(2000))


def test_transformed_and_grouped_fits_read_back():
    for fit in (hm.box_cox("y ~ x", D).fit, hm.box_tidwell("y ~ x", D, transform="x").fit):
        assert_allclose(hm.ols(fit.formula, D).coef, fit.coef, rtol=1e-10)
    grouped = hm.logit("y + k ~ x", D)
    assert_allclose(hm.logit(grouped.formula, D).coef, grouped.coef)


def test_in_between_terms_adds_no_margin():
    fit = hm.ols("mpg ~ wt %in% factor(am)", hm.datasets.load("mtcars"))
    assert fit.rss == pytest.approx(269.76, abs=0.005)  # R's lm


@pytest.mark.parametrize("left", ["1/y", "y^2", "y - z", "-y", "y >= 3", "(y - 1) / k"])
def test_arithmetic_left_of_the_tilde(left):
    fit = hm.ols(f"{left} ~ x", D)
    y = D.eval(left.replace("^", "**")).astype(float)
    assert fit.coef.tolist() == pytest.approx(np.polyfit(D.x, y, 1)[::-1])
    assert hm.ols(fit.formula, D).coef.equals(fit.coef)


def test_two_columns_of_weights_are_refused_as_that():
    with pytest.raises(hm.DataError, match="two names"):
        hm.ols("y ~ x", D, weights=["x", "k"])


def test_pythons_conditional():
    assert hm.ols("y ~ I(x if z > 0 else 0)", D).rss == pytest.approx(hm.ols("y ~ x:z", D).rss)
