"""Random terms with unequal groups: exact where the strata allow, and otherwise refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from tests.support.experiments import cut

# Each child is of one sex, so their columns are aliased.
pytestmark = pytest.mark.filterwarnings("ignore:Some columns depend")
GROWTH = hm.datasets.load("orthodont")
CHILDREN = GROWTH.groupby(["Subject", "Sex"], as_index=False).distance.mean()


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_each_stratum_is_an_analysis_of_its_own(kind):
    fit = hm.ols("distance ~ Sex * C(age) + Subject", GROWTH)
    table = hm.anova(fit, type=kind, random="Subject")
    assert table.loc["Sex", ["error", "error_df"]].tolist() == ["Subject", 25]
    assert table.statistic["Sex"] == pytest.approx(9.2921, abs=5e-5)  # from R's aov
    within = ["C(age)", "Sex:C(age)"]
    assert_allclose(table.p[within], hm.anova(fit, type=kind).p[within])


def test_means_between_subjects_are_those_of_the_subjects_means():
    children = CHILDREN.assign(school=np.array([*"abb"])[np.arange(27) % 3], x=np.sin(range(27)))
    data = GROWTH.merge(children[["Subject", "school", "x"]])
    fit = hm.ols("distance ~ Sex + school + x + age + Subject", data)
    between = hm.ols("distance ~ Sex + school + x", children)
    assert_allclose(hm.anova(fit, random="Subject").p[:3], hm.anova(between).p[:3])
    for function in (hm.means, hm.pairwise, hm.effects):
        assert_allclose(function(fit, "Sex", random="Subject"), function(between, "Sex"))


def test_a_lone_random_factor_may_have_any_counts():
    data = cut(GROWTH)
    fit, counts = hm.ols("distance ~ Subject", data), data.Subject.value_counts()
    table, plain = hm.anova(fit, random="Subject"), hm.anova(fit)
    assert table.p["Subject"] == pytest.approx(plain.p["Subject"])
    rows = (len(data) - (counts**2).sum() / len(data)) / 26
    assert table.variance["Subject"] == pytest.approx(-np.diff(plain.ms)[0] / rows)


@pytest.mark.parametrize(
    ("formula", "data", "options", "mixed"),
    [
        (
            "Y ~ B*V + V*N",
            hm.datasets.load("oats")[1:],
            {"random": "B"},
            "Y ~ V + N + V:N + (1 | B) + (1 | B:V)",
        ),
        (
            "log(plates) ~ C(block) + detergent",
            hm.datasets.load("detergent").dropna(),
            {"random": "block"},
            "log(plates) ~ detergent + (1 | block)",
        ),
        (
            "distance ~ age * Subject",
            GROWTH,
            {"random": "Subject"},
            "distance ~ age + (1 + age | Subject)",
        ),
        (
            "distance ~ Sex * age + Subject",
            GROWTH,
            {"random": "Subject", "type": 3},
            "distance ~ Sex + age + Sex:age + (1 | Subject)",
        ),
    ],
)
def test_a_refusal_gives_the_mixed_model(formula, data, options, mixed):
    with pytest.raises(hm.DataError) as refusal:
        hm.anova(hm.ols(formula, data), **options)
    assert f"hm.mixed({mixed!r}, data)" in str(refusal.value)
