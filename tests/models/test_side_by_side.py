"""The options of `side_by_side`, and its marks on criteria."""

import pytest

import hatmatrix as hm
from tests.support.kinds import table

DATA = table(0, 90)


def test_keep_takes_coefficients_and_terms_in_its_own_order():
    fits = [hm.ols("y ~ x", DATA), hm.ols("y ~ x + z + g", DATA)]
    found = hm.side_by_side(fits, show="estimate (se)", keep=["g", "x"], statistics="n")
    assert list(found.index) == ["g[T.b]", "g[T.c]", "x", "n"]
    assert found[1].tolist() == ["", "", f"{fits[0].coef.x:.2f} ({fits[0].se.x:#.3g})", "90"]
    with pytest.raises(hm.DataError, match="keep='w'"):
        hm.side_by_side(fits, keep="w")


@pytest.mark.parametrize(
    ("other", "unlike"),
    [
        (lambda: hm.ols("y ~ z", DATA[:60]), []),
        (lambda: hm.ols(DATA[["z"]].to_numpy()[:60], DATA.y.to_numpy()[:60]), []),
        (lambda: hm.ols("y ~ z", DATA[:60]).model, []),
        (lambda: hm.ols("y ~ z", DATA[:60], absorb="g"), []),
        (lambda: hm.ols("y ~ z", DATA), ["r2", "loglik"]),
        (lambda: hm.ols("y ~ z", DATA[30:]), ["r2", "loglik"]),
        (lambda: hm.ols("log(y) ~ z", DATA[:60]), ["r2", "loglik"]),
        (lambda: hm.ols("log(y) ~ z", DATA[:60]).model, ["r2", "loglik"]),
        (lambda: hm.ols("y ~ z", DATA[:60], weights="w"), ["r2"]),
        (lambda: hm.ols("y ~ 0 + z", DATA[:60]), ["r2"]),
        (lambda: hm.mixed("y ~ x + (1 | g)", DATA[:60]), ["loglik"]),
    ],
)
def test_criteria_that_cannot_be_compared_are_marked(other, unlike):
    fits, criteria = [hm.ols("y ~ x", DATA[:60]), other()], ["r2", "loglik"]
    numbers = hm.side_by_side(fits, keep=[], statistics=criteria)
    assert [key for part, key in numbers.index if part == "(comparable)"] == [
        f"{key} set" for key in unlike
    ]
    text = hm.side_by_side(fits, show="estimate (se)", keep=[], statistics=criteria)
    assert [key for key in criteria if text[2][key].endswith(" [b]")] == unlike


def test_likelihoods_of_counts_compare_with_each_other_but_not_with_a_density():
    fits = [fit("visits ~ x", DATA) for fit in (hm.poisson, hm.ols, hm.negative_binomial)]
    assert hm.side_by_side(fits).loc["(comparable)", "aic set"].tolist() == [1, 2, 1]


@pytest.mark.parametrize(("weights", "marked"), [(DATA.w, False), (DATA.w**2, True)])
def test_r2_is_comparable_only_under_the_same_weights(weights, marked):
    fits = [hm.ols("y ~ x", DATA, weights="w"), hm.ols("y ~ z", DATA, weights=weights)]
    numbers = hm.side_by_side(fits, keep=[], statistics="r2")
    assert (("(comparable)", "r2 set") in numbers.index) == marked
