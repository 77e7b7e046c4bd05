import numpy as np
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from tests.support.cases import D
from tests.support.reference import r_answers

PRESTIGE, CEMENT = hm.datasets.load("prestige").dropna(), hm.datasets.load("cement")
FORMULA = "prestige ~ education + log(income) + type"


@pytest.mark.kernel
@pytest.mark.parametrize("case", ["plain", "weighted"])
def test_matches_r(case):
    fit = hm.ols(FORMULA, PRESTIGE, weights="education" if case == "weighted" else None)
    table, answers = hm.influence(fit), r_answers("diagnostics")
    assert table.index.equals(PRESTIGE.index)
    for column, values in answers["influence"][case].items():
        assert_allclose(table[column], values, 1e-9)
    assert_allclose(hm.dfbetas(fit), answers["dfbetas"][case], atol=1e-11)


def restricted(data):
    return hm.ols("y ~ x1 + x2 + x3", data, weights="x4").restrict("x1 - x2 = 1")


def test_equals_refitting_under_weights_and_restrictions():
    fit = restricted(CEMENT)
    table, changes = hm.influence(fit), hm.dfbetas(fit, scale=False)
    for row in CEMENT.index:
        without = restricted(CEMENT.drop(row))
        assert_allclose(changes.loc[row], fit.coef - without.coef, atol=1e-11)
        assert_allclose(table.deleted[row], CEMENT.y[row] - without.predict(CEMENT.loc[[row]]))
        assert_allclose(table.external[row], table.studentized[row] * fit.sigma / without.sigma)
    assert table.leverage.sum() == pytest.approx(3)
    assert hm.press(fit) == pytest.approx((CEMENT.x4 * table.deleted**2).sum())


def test_a_group_of_rows():
    fit, rest = restricted(CEMENT), restricted(CEMENT.drop([2, 7, 8]))
    group = hm.without_rows(fit, [2, 7, 8])
    assert_allclose([*group.coef, group.sigma], [*rest.coef, rest.sigma])
    assert group.test.statistic == pytest.approx((fit.rss - rest.rss) / 3 / rest.sigma**2)
    assert hm.without_rows(fit, [7]).cook == pytest.approx(hm.influence(fit).cook[7])
    with pytest.raises(hm.DataError, match="not 99"):
        hm.without_rows(fit, [1, 99])
    with pytest.raises(hm.NotEstimableError):
        hm.without_rows(hm.ols("y ~ g", D), [0, 1, 2])


def test_reference_values():
    assert_allclose(hm.dfbetas(hm.ols("y ~ x", D), scale=False).loc[5], [-0.533333, 0.228571], 1e-5)
    assert hm.influence_curve(hm.ols("y ~ .", CEMENT)).x1[7] == pytest.approx(-3.943642)
    test = hm.outlier_test(hm.ols("`stack.loss` ~ .", hm.datasets.load("stackloss")))
    assert_allclose([test.row, test.statistic, test.p], [20, -3.330493, 0.088999], 1e-5)


def test_a_gross_outlier_keeps_its_digits():
    data = CEMENT.assign(y=CEMENT.y + 1e9 * (CEMENT.index == 4))
    marked = hm.ols("y ~ .", data.assign(it=1.0 * (data.index == 4))).table().statistic["it"]
    assert hm.influence(hm.ols("y ~ .", data)).external[4] == pytest.approx(marked, 1e-6)


def test_what_is_undefined_is_nan():
    table = hm.influence(hm.ols("y ~ x + it", D.assign(it=[0, 0, 0, 0, 0, 1])))
    assert table.leverage[5] == 1
    assert table.isna().sum().tolist() == [0, 1, 1, 1, 1, 1, 1]
    with pytest.warns(hm.HatmatrixWarning, match="exact"):
        fit = hm.ols("y ~ x", D.assign(y=D.x / 3))
    assert hm.influence(fit).cook.isna().all()
    assert np.isnan(hm.outlier_test(fit).p)


@pytest.mark.parametrize("base", [None, [3, 4, 5, 9, 12]])
def test_blus_residuals_are_the_best_uncorrelated_ones(base):
    fit = hm.ols("y ~ .", CEMENT)
    residuals, q = hm.blus(fit, base=base), np.linalg.qr(CEMENT.assign(y=1.0)).Q
    assert residuals.attrs["base"] == (base or [0, 1, 2, 3, 4])
    values, vectors = np.linalg.eigh(
        (np.eye(13) - q @ q.T)[np.ix_(residuals.index, residuals.index)]
    )
    assert_allclose(
        residuals, vectors / np.sqrt(values) @ vectors.T @ fit.residuals[residuals.index]
    )
    assert residuals @ residuals == pytest.approx(fit.rss)


def test_blus_passes_over_dependent_rows():
    fit = hm.ols("y ~ g", D, weights="x")
    assert hm.blus(fit).attrs["base"] == [0, 3]
    assert (hm.blus(fit) ** 2).sum() == pytest.approx(fit.rss)
    with pytest.raises(hm.DataError, match="independent"):
        hm.blus(fit, base=[0, 1])


def test_rows_with_labels_of_several_levels():
    fit = hm.ols("y ~ x", D.set_index(["g", D.index]))
    test = hm.outlier_test(fit)
    assert hm.without_rows(fit, test.row).test.statistic == pytest.approx(test.statistic**2)
