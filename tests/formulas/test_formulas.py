"""Formulas: the conventions of formulaic are kept, and its traps are closed."""

import pickle

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose, assert_array_equal

from hatmatrix import DataError, FormulaError, HatmatrixWarning
from hatmatrix.design import prepare
from hatmatrix.design.new_rows import NewRows
from tests.support.cases import D, G


def sample(n=60):
    random = np.random.default_rng(0)
    numbers = {name: random.normal(size=n) for name in "yxz"}
    factors = {
        name: pd.Categorical(random.permutation(np.resize(list(levels), n)))
        for name, levels in {"g": "abc", "h": "pq", "f": "uvwx"}.items()
    }
    return pd.DataFrame(numbers | factors | {"k": random.integers(1, 5, n)})


def columns(formula, data, **options):
    design = prepare(formula, data, **options)
    return pd.DataFrame(design.block().x_matrix(), columns=design.schema.columns)


def encoded(schema, new):
    return NewRows(schema, new).block.x_matrix()


def predicted(design, new):
    block = design.block()
    x = np.column_stack([np.ones(len(block)), block.x_matrix()])
    coef = np.linalg.lstsq(x, block.y_matrix()[:, 0])[0]
    return coef[0] + encoded(design.schema, new) @ coef[1:]


@pytest.mark.parametrize(
    "right",
    [
        "x + g",
        "g*h*f",
        "g:h",
        "g:h:f",
        "0 + g:h + x",
        "g + h - 1",
        "x:g",
        "g*x + z:h:x",
        "g/h/x",
        "(g + h)/x",
        "(x + z + g)**2 - x:z",
        "f + g:h:f",
        ".",
        ". - k",
        ".**2",
        "C(k) + C(g, Treatment('b'))",
        "C(g, Sum)*C(f, contr.helmert)",
        "C(f, contr.poly) + C(g, Diff) + C(h, contr.SAS)",
        "C(g, levels=['c', 'a', 'b'])",
        "C(g, {'first': [1, -1, 0], 'last': [1, 1, -2]})",
        "I(x**2) + np.exp(z) + log(k) + {x*z}",
        "center(x) + scale(z) + standardize(k)",
        "poly(x, 4)*g",
        "poly(center(x), 2, raw=True)",
        "bs(x, df=6) + bs(z, knots=[0], degree=2):h",
        "bs(x, df=5, include_intercept=True)",
        "0 + cr(x, df=5)",
        "0 + cc(x, df=4)",
        "cr(x, df=4, constraints='center')",
    ],
)
def test_columns_and_names_are_those_of_formulaic(right):
    data = sample()
    expected = model_matrix(f"y ~ {right}", data).rhs
    design = prepare(f"y ~ {right}", data)
    assert list(design.schema.names) == list(expected.columns)
    expected = expected.drop(columns="Intercept", errors="ignore").to_numpy(float)
    assert_allclose(design.block().x_matrix(), expected, atol=1e-12)
    restored = pickle.loads(pickle.dumps(design.schema))
    assert_allclose(encoded(restored, data.iloc[7:9]), expected[7:9], atol=1e-12)


def test_an_unseen_level_is_named():
    with pytest.raises(DataError, match="g has the level 'z'"):
        NewRows(prepare("y ~ g", G).schema, {"g": ["a", "z"]})


@pytest.mark.parametrize("formula", ["y ~ k", "y ~ C(k)"])
def test_plain_integers_are_levels_of_an_integer_factor(formula):
    schema = prepare(formula, {"y": range(4), "k": pd.Categorical([10, 20, 30, 10])}).schema
    assert_array_equal(encoded(schema, {"k": [30, 10, 20.0]}), [[0, 1], [0, 0], [1, 0]])


@pytest.mark.parametrize("kind", ["string[python]", "string[pyarrow]", object, "category"])
def test_text_of_any_dtype_is_a_factor(kind):
    assert list(columns("y ~ g", G.astype({"g": kind}))) == ["g[T.b]", "g[T.c]"]


@pytest.mark.parametrize("term", ["I(k**2)", "k:j", "I(k*j)", "I(k^2)", "np.square(k)"])
def test_integers_do_not_overflow(term):
    k = np.array([100_000, 1, 2], dtype=np.int32)
    assert_array_equal(columns(f"y ~ {term}", {"y": k, "k": k, "j": k}).iloc[:, 0], [1e10, 1, 4])


def test_caret_binds_as_a_power():
    assert_array_equal(columns("y ~ I(2*x^2 + 1)", D).iloc[:, 0], 2 * D.x**2 + 1)
    assert list(columns("y ~ (x + z)^2", D)) == ["x", "z", "x:z"]
    with pytest.raises(FormulaError, match=r"I\(x\*\*2\)"):
        prepare("y ~ x + x^2", D)


def test_state_comes_from_the_rows_used():
    data = {"y": [1, 2, 3, 4, np.nan], "x": [1, np.nan, 3, 50, 70], "w": [1, 1, 1, 0, 1]}
    found = columns("y ~ center(x)", data, weights="w", missing="drop")
    assert_array_equal(found["center(x)"], [-1, 1])


def test_state_survives_pickling():
    design = pickle.loads(pickle.dumps(prepare("y ~ center(x)", D)))
    assert_allclose(predicted(design, {"x": 7}), 7.266667, rtol=1e-6)


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "I(x - np.mean(x))",
        "np.cumsum(x)",
        "lag(x)",
        "I(x / x[0])",
        "I(x * x.size)",
        "np.isin(x, z)",
        "I(x + [1, 2, 3, 4, 5, 6])",
        "np.maximum.accumulate(x)",
    ],
)
def test_a_term_that_looks_at_other_rows_is_refused(term):
    with pytest.raises(FormulaError, match=r"cannot use .*center\(x\)"):
        prepare(f"y ~ {term}", D)


def test_numbers_in_an_object_column_are_numbers():
    assert list(columns("y ~ x", D.astype({"x": object}))) == ["x"]


@pytest.mark.parametrize(
    "x", [["1.5", "2.5", "n/a", "4", "5", "6"], [1, 2, "three", 4, 5, 6], list("123456")]
)
def test_numbers_as_text_do_not_become_a_factor(x):
    with pytest.raises(DataError, match=r"x (holds numbers as text|mixes numbers)"):
        prepare("y ~ x", {"y": D.y, "x": x})


def test_repeated_numbers_as_text_may_be_labels():
    assert list(columns("y ~ x", D.assign(x=list("112233")))) == ["x[T.2]", "x[T.3]"]
    doses = D.assign(x=["0.5", "1.5"] * 3)
    with pytest.warns(HatmatrixWarning, match="x holds numbers as text"):
        prepare("y ~ x", doses)
    assert list(columns("y ~ C(x)", doses)) == ["C(x)[T.1.5]"]


def test_log_of_a_negative_is_an_error_not_a_missing_row():
    with pytest.raises(DataError, match=r"log\(x - 2\) is nan where x = 1"):
        prepare("y ~ log(x - 2)", D).triangle()


@pytest.mark.parametrize("term", ["cr(x, df=4)", "cc(x, df=4)", "ns(x, df=3)"])
def test_splines_have_full_rank_beside_an_intercept(term):
    found = columns(f"y ~ {term}", sample()).assign(one=1.0)
    assert np.linalg.matrix_rank(found) == found.shape[1] == 4


def test_a_spline_refuses_to_extrapolate_unless_asked():
    with pytest.raises(DataError, match="from 1 to 6, not at 9"):
        NewRows(prepare("y ~ bs(x, df=3)", D).schema, {"x": 9})
    spline = prepare("y ~ bs(x, df=3, extrapolation='extend')", D)
    assert_allclose(predicted(spline, {"x": 9}), np.polyval(np.polyfit(D.x, D.y, 3), 9))


def test_poly_is_orthonormal_far_from_the_origin():
    found = columns("y ~ poly(x, 5)", D.assign(x=D.x * 1.1 + 1.7e9)).assign(one=6**-0.5)
    assert_allclose(found.T @ found, np.eye(6), atol=1e-13)
    with pytest.raises(DataError, match="at most 1"):
        prepare("y ~ poly(z, 2)", D)


@pytest.mark.parametrize(
    "name", ["µg", "nº", "a.b", "stack.loss", "C", "log", "yield", "class", "np", "I", "2nd", "é"]
)
def test_awkward_names_work_bare_and_in_calls(name):
    data = D.rename(columns={"x": name})
    found = columns(f"y ~ {name} + log({name}) + np.sqrt({name}):C(g)", data)
    assert list(found)[:2] == [name, f"log({name})"]
    assert_allclose(found.iloc[:, 1], np.log(D.x))
    assert prepare(f"{name} ~ .", data).schema.responses == (name,)


@pytest.mark.parametrize("name", ["1", "0", ".", "my column", "a:b", "x + z", "it's", "a~b"])
def test_any_name_works_in_backticks_and_in_the_dot(name):
    data = D[["y", "x"]].rename(columns={"x": name})
    for formula in (f"y ~ `{name}`", "y ~ .", f"y ~ I(`{name}`)"):
        assert_array_equal(columns(formula, data), D[["x"]])


def test_an_accent_matches_however_it_is_encoded():
    assert_array_equal(columns("y ~ \u00e9", {"y": D.y, "e\u0301": D.x}), D[["x"]])
    assert_array_equal(columns("y ~ e\u0301", {"y": D.y, "\u00e9": D.x}), D[["x"]])


def test_a_column_named_intercept_is_kept_apart():
    schema = prepare("y ~ .", {"y": D.y, "Intercept": D.x}).schema
    assert schema.names == ("Intercept", "`Intercept`")


def test_names_and_levels_are_never_run():
    code = "print(1 / 0)"
    found = columns("y ~ .", {"y": D.y, code: D.x, "g": ["a", "{" + code + "}"] * 3})
    assert list(found) == [code, f"g[T.{{{code}}}]"]


def test_what_r_users_type():
    assert list(columns("y ~ factor(z) + relevel(g, ref='b')", D)) == [
        "factor(z)[T.1]",
        "relevel(g, ref='b')[T.a]",
    ]
    assert list(columns("y ~ as.factor(z)", D)) == ["as.factor(z)[T.1]"]
    assert prepare("cbind(y, log(x)) ~ z", D).schema.responses == ("y", "log(x)")
    found = columns("y ~ poly(x, 2, raw=TRUE) + ifelse(x > 3, sqrt(x), 0)", D)
    assert_allclose(found, np.column_stack([D.x, D.x**2, np.sqrt(D.x) * (D.x > 3)]))


def test_conditions_are_two_level_factors_and_count_as_numbers():
    found = columns("y ~ I(g == 'b') + I((x > 1) + (x > 2)) + I((g in ['a']) & (1 < x < 4))", D)
    assert found.columns[0] == "I(g == 'b')[T.True]"
    assert_array_equal(found.T, [[0, 0, 0, 1, 1, 1], [0, 1, 2, 2, 2, 2], [0, 1, 1, 0, 0, 0]])
    found = columns("y ~ np.where(x > 4, 'high', g)", D)
    assert_array_equal(found.T, [[0, 0, 0, 1, 0, 0], [0, 0, 0, 0, 1, 1]])


def test_terms_of_equal_degree_keep_their_order():
    terms = prepare("y ~ z:x + x + g + z", D).schema.terms
    assert [term.name for term in terms] == ["x", "g", "z", "z:x"]


def test_declared_order_is_kept_and_unused_levels_vanish():
    data = G.assign(g=pd.Categorical(G.g, categories=list("zcba")))
    assert prepare("y ~ g", data).schema.variables["g"].levels == ("c", "b", "a")
    cut = prepare("y ~ g", data, weights=np.repeat([1, 1, 0], 3))
    assert cut.schema.columns == ("g[T.a]",)


def test_the_dot_leaves_out_columns_with_another_role():
    data = D.assign(w=1.0, o=2.0, p=3.0)
    design = prepare("log(y) ~ . + offset(p)", data, weights="w", offset="o", extras={"firm": "g"})
    assert design.schema.columns == ("x", "z")
    assert_array_equal(design.block().offset, 5.0)
    assert_array_equal(design.block().extras["firm"], [0, 0, 0, 1, 1, 1])


def test_margins():
    formula = "y ~ x + z + g + I(x^2) + I(x*z) + x:g + I(x**2):z + log(k) + I(center(x)**3)"
    schema = prepare(formula, sample()).schema
    terms = schema.terms
    found = {t.name: {terms[i].name for i in m} for t, m in zip(terms, schema.margins, strict=True)}
    assert found == {t.name: {u.name for u in terms if t.contains(u)} for t in terms}
    assert {name: inner for name, inner in found.items() if inner} == {
        "I(x ** 2)": {"x"},
        "I(x * z)": {"x", "z"},
        "x:g": {"x", "g"},
        "I(x ** 2):z": {"x", "z", "I(x ** 2)", "I(x * z)"},
        "I(center(x) ** 3)": {"x", "I(x ** 2)"},
    }


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y", "response ~ terms"),
        ("~ x", "response ~ terms"),
        ("y ~ x ~ z", "response ~ terms"),
        ("y ~ x +", "cannot read"),
        ("y ~ (x", "cannot read"),
        ("y ~ log(x", "cannot read"),
        ("y ~ log(x +)", "cannot read"),
        ("y ~ x z", "backticks"),
        ("y ~ X", "did you mean 'x'"),
        ("y ~ . - w", "no column 'w'"),
        ("y ~ log(w)", "no column 'w'"),
        ("y ~ x + (1 | g)", "hm.mixed"),
        ("y ~ 2*x", r"inside I\(\)"),
        ("y + x / 2 ~ z", r"inside I\(\)"),
        ("y ~ y + x", "both sides"),
        ("y ~ x:offset(z)", "term of its own"),
        ("y ~ I(3)", "uses no column"),
        ("y ~ poly(x, z)", "must be a constant"),
        ("y ~ poly(x, 0)", "degree"),
        ("y ~ log(poly(x, 2))", "several columns"),
        ("y ~ np.exp(x, z)", "1 argument"),
        ("y ~ C(g, Treatment('q'))", "do not suit"),
        ("y ~ I(x == 'a')", "compares numbers with text"),
    ],
)
def test_a_bad_formula_says_why(formula, message):
    with pytest.raises(FormulaError, match=message):
        prepare(formula, D).triangle()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("g ~ x", "needs numbers in g"),
        ("y ~ log(g)", "needs numbers in g"),
        ("y ~ C(one)", "one level"),
        ("y ~ scale(one)", "constant"),
        ("y ~ C(g, levels=['a'])", "leave out b"),
    ],
)
def test_data_that_do_not_suit_a_term(formula, message):
    with pytest.raises(DataError, match=message):
        prepare(formula, D.assign(one=0.1))


def test_requests_past_a_limit_are_refused_by_name():
    n = 30_000
    rows = np.arange(n)
    data = {"y": rows, "id": [f"r{i}" for i in rows], "a": rows % 200, "b": rows % 199}
    with pytest.raises(DataError, match="id has more than 10,000 levels"):
        prepare("y ~ .", data)
    with pytest.raises(DataError, match="id has 50 levels in 50 rows"):
        prepare("y ~ .", pd.DataFrame(data).head(50))
    with pytest.raises(DataError, match=r"C\(a\):C\(b\) takes the design to"):
        prepare("y ~ C(a)*C(b)", data)
    with pytest.raises(FormulaError, match="more than 100,000 terms"):
        prepare("v0 ~ .**3", {f"v{i}": [1.0] for i in range(2000)})
    with pytest.raises(DataError, match="1,000,000 columns needs"):
        prepare(np.broadcast_to(1.0, (10**6, 10**6)), np.ones(10**6))


def test_a_long_formula_is_read():
    names = [f"x{i}" for i in range(1500)]
    data = pd.DataFrame(np.eye(3, 1501), columns=["y", *names])
    assert prepare("y ~ " + " + ".join(names), data).schema.columns == tuple(names)
