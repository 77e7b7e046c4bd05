"""The reader of hypotheses."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hatmatrix as hm
from hatmatrix.inference.parser import read_equations

NAMES = ["Intercept", "x", "x1", "x:z", "I(x ** 2)", "g[T.a - b, c]", "µg/l", "2", "1st"]
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


@pytest.mark.parametrize(
    ("text", "weights", "constant"),
    [
        ("x = -1", {"x": 1}, 1),
        ("2*x1 + x:z = -1e-3", {"x1": 2, "x:z": 1}, 1e-3),
        ("I(x**2) = x / 4", {"I(x ** 2)": 1, "x": -0.25}, 0),
        ("g[T.a - b, c] - µg/l", {"g[T.a - b, c]": 1, "µg/l": -1}, 0),
        ("-(x - 3*(x1 + 1)) = 2", {"x": -1, "x1": 3}, 1),
        ("2*`2` = 1st", {"2": 2, "1st": -1}, 0),
    ],
)
def test_examples(text, weights, constant):
    (equation,) = read_equations(text, NAMES)
    assert_allclose(equation.weights, [weights.get(name, 0) for name in NAMES])
    assert equation.constant == constant


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        ("x + x2", 4, "not a coefficient"),
        ("x * x1", 2, "not linear"),
        ("x = ", 4, "expected a coefficient"),
        ("(x + 1", 6, "closing bracket"),
        ("x, 1 = 1", 3, "no coefficient"),
        ("x / 0", 2, "division by zero"),
        ("__import__('os').getcwd()", 0, "not a coefficient"),
        ("(" * 5000 + "x", 51, "nested"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_is_pointed_at(text, place, cause):
    with pytest.raises(hm.FormulaError, match=cause) as caught:
        read_equations(text, NAMES)
    assert str(caught.value).splitlines()[-1].index("^") == place + 2


@seeded
@given(
    st.dictionaries(
        st.text(st.characters(exclude_characters="`"), min_size=1, max_size=8),
        st.floats(1e-9, 1e9) | st.floats(-1e9, -1e-9),
        min_size=1,
        max_size=5,
    ),
    st.floats(-1e9, 1e9),
)
def test_any_name_in_backticks_is_read_back(form, value):
    text = " + ".join(f"{weight!r}*`{name}`" for name, weight in form.items()) + f" = {value!r}"
    (equation,) = read_equations(text, list(form))
    assert (list(equation.weights), equation.constant) == (list(form.values()), -value)


@seeded
@given(st.lists(st.sampled_from([*NAMES, *"+-*/=,;()` .e09", "1e999"]) | st.text(max_size=2)))
def test_any_text_gives_finite_equations_or_a_formula_error(pieces):
    with contextlib.suppress(hm.FormulaError):
        for equation in read_equations("".join(pieces), NAMES):
            assert np.isfinite([*equation.weights, equation.constant]).all()
            assert equation.weights.any()
