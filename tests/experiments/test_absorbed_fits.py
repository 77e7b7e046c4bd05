"""With absorbed factors, a table is that of the fit with their columns, or is refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from tests.support.experiments import cut

OATS = cut(hm.datasets.load("oats")).assign(
    x=lambda data: np.sin(data.index), w=lambda data: 1 + data.index % 3
)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"covariance": "HC1"}])
@pytest.mark.parametrize("terms", ["V * N", "V * x + N", "V / N", "x + I(x**2)"])
@pytest.mark.parametrize("kind", [1, 2, 3])
def test_anova(kind, terms, options):
    table = hm.anova(hm.ols(f"Y ~ {terms}", OATS, absorb="B", **options), type=kind)
    wanted = hm.anova(hm.ols(f"Y ~ B + {terms}", OATS, **options), type=kind).drop("B")
    columns = ["ss", "df", "statistic", "eta2", "partial_eta2", "omega2", "p"]
    assert_allclose(table[columns], wanted[columns], 1e-7)


@pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")
def test_a_factor_between_the_absorbed_groups_has_no_test():
    growth = cut(hm.datasets.load("orthodont"))
    table = hm.anova(hm.ols("distance ~ Sex * C(age)", growth, absorb="Subject"))
    wanted = hm.anova(hm.ols("distance ~ Subject + Sex * C(age)", growth))
    assert table.loc["Sex", ["df", "note"]].tolist() == [0, "aliased"]
    assert_allclose(table.p[1:], wanted.p[2:])


def test_refusals():
    fit = hm.ols("Y ~ V + N", OATS, absorb="B")
    with pytest.raises(hm.DataError, match="absorb="):
        hm.anova(fit, random="V")
    for function in (hm.means, hm.pairwise, hm.letters, hm.effects, hm.levene):
        with pytest.raises(hm.DataError, match="absorb="):
            function(fit, "V")
