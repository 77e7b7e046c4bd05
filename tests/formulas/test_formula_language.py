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


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("exp10(z)", [10, 1, 1, 10, 10, 1]),
        ("k not in (4, 8)", [0, 1, 0, 0, 1, 0]),
        ("k in (6,)", [0, 1, 0, 0, 1, 0]),
        ("x.between(2, 4)", [0, 1, 1, 1, 0, 0]),
        ("as.logical(k - 6)", [1, 0, 1, 1, 0, 1]),
        ("as.integer(as.character(x * 1.5))", [1, 3, 4, 6, 7, 9]),
        ("x %in% seq(1, 5, length.out=3)", [1, 0, 1, 0, 1, 0]),
        ("np.digitize(x, np.array([2, 4.5]))", [0, 1, 1, 1, 2, 2]),
        ("np.interp(x, np.linspace(1, 5, 3), [0, 4, 2])", [0, 2, 4, 3, 2, 2]),
        ("x * round(log(100, 10))", [2, 4, 6, 8, 10, 12]),
        ("cut(x, c(1, 3, 6), labels=FALSE, include.lowest=TRUE)", [1, 1, 1, 2, 2, 2]),
        ("cut(x, c(1, 3, 6), FALSE, TRUE, right=FALSE)", [1, 1, 2, 2, 2, 2]),
    ],
)
def test_functions_of_a_row(code, expected):
    assert_allclose(values(code), expected)


@pytest.mark.parametrize(
    ("term", "means"),
    [
        ("cut(x, c(1, 2, 6), include.lowest=TRUE)", {"[1,2]": 2, "(2,6]": 4.5}),
        ("cut(x, c(1, 3, 6), include.lowest=TRUE, right=FALSE)", {"[1,3)": 2, "[3,6]": 4.5}),
        ("C(cut(x, 2, labels=c('lo', 'hi')))", {"lo": 2, "hi": 16 / 3}),
        ("relevel(g, 3)", {"c": 5.5, "a": 2, "b": 3.5}),
        ("C(single)", {"0.1": 3, "0.2": 13 / 3}),
    ],
)
def test_the_names_and_order_of_levels(term, means):
    data = D.assign(single=np.float32([0.1, 0.2, 0.1, 0.2, 0.2, 0.1]), y=[1, 3, 2, 5, 5, 6])
    coef = hm.ols(f"y ~ 0 + {term}", data).coef
    assert [name.partition(")[")[2][:-1] for name in coef.index] == list(means)
    assert_allclose(coef, list(means.values()))


def test_an_offset_in_the_formula_and_as_an_option_counts_twice():
    fit = hm.ols("y ~ z + offset(x)", D, offset="x")
    assert_allclose(fit.coef, [-10 / 3, 0], atol=1e-12)
    assert_allclose(hm.ols(fit.formula, D).coef, [-10 / 3, 0], atol=1e-12)


def test_long_integers_are_exact_beside_a_gap():
    data = D.assign(id=pd.array([2**60 + 1, 2**60 + 2, None, 2**60, 2**60 + 5, 7], "Int64"))
    block = prepare("y ~ I(id %% 4)", data, missing="drop").block()
    assert_array_equal(block.x_matrix()[:, 0], [1, 2, 0, 1, 3])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("poly(y, 2) ~ x", "cannot be a response"),
        ("C(y) ~ x", "must be a number"),
        ("g ~ x", "needs numbers in g"),
        ("y ~ offset(x, z)", "wrong arguments"),
        ("y ~ log(C(k))", "must be outermost"),
        ("y ~ np.isnan(x)", "missing values"),
        ("y ~ log()", "needs a column"),
        ("y ~ factor(g, labels=c('p', 'q'))", "2 labels for the 3 levels"),
        ("y ~ factor(g, Sum)", "contrasts go in C"),
        ("y ~ relevel(g, 'd')", "no level 'd'"),
        ("y ~ cut(x * 0, 2)", "constant"),
        ("y ~ cut(x, c(0, 3, 3, 9))", "must differ"),
        ("y ~ cut(x, 3, labels=c('p', 'q'))", "3 distinct labels"),
        ("y ~ I(x %in% seq(1, 5, -1))", "wrong sign"),
        ("y ~ I(day > 'March')", "compares dates with text"),
        ("y ~ I(rank > 'd')", "only the levels"),
        ("y ~ bs(x, knots=9)", "must lie in an interval"),
        ("y ~ bs(x, df=4, knots=3)", "not both"),
        ("y ~ bs(x, degree=0)", "no columns"),
        ("y ~ bs(x, df=4, lower_bound=8, upper_bound=9)", "no value lies between"),
        ("y ~ ns(z, df=4)", "knots coincide"),
        ("y ~ cr(x)", "give df or knots"),
        ("y ~ scale(x, center='mean')", "must be numbers"),
        ("y ~ log(x z)", "expected ','"),
        ("y ~ bs(x, df=4, df=5)", "given twice"),
        ("y ~ `x", "not closed"),
        ("y ~ x > 3", "belongs inside I"),
        ("y ~ (x + z)^0.5", "positive whole number"),
        ("y ~ I(1e200 * x):I(1e200 * k)", "overflows"),
    ],
)
def test_a_mistake_in_a_term_is_named(formula, message):
    rank = pd.Categorical(D.g, ordered=True)
    data = D.assign(day=pd.date_range("2024-01-01", periods=6), rank=rank)
    with pytest.raises((FormulaError, DataError), match=message):
        hm.ols(formula, data)
