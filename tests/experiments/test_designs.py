import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hatmatrix as hm


def each_pair_meets_once(layout):
    pairs = itertools.combinations(layout.columns, 2)
    return all((pd.crosstab(layout[a], layout[b]) == 1).all(axis=None) for a, b in pairs)


@pytest.mark.parametrize("order", [3, 4, 5, 8, 9, 12, 16, 32])
def test_squares(order):
    assert each_pair_meets_once(hm.designs.latin_square(order, seed=order))
    assert each_pair_meets_once(hm.designs.graeco_latin_square(order, order, seed=order))


@pytest.mark.parametrize(
    ("order", "cause"), [(2, "does not exist"), (6, "does not exist"), (10, "not constructed")]
)
def test_squares_that_cannot_be_given(order, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.designs.graeco_latin_square(order, order)


def test_layouts_are_complete_seeded_and_categorical():
    blocks = hm.designs.randomised_blocks([10, 20, 30], blocks=4, seed=1)
    assert each_pair_meets_once(blocks)
    assert blocks.equals(hm.designs.randomised_blocks([10, 20, 30], blocks=4, seed=1))
    assert not blocks.equals(hm.designs.randomised_blocks([10, 20, 30], blocks=4, seed=2))
    assert hm.anova(hm.ols("y ~ .", blocks.assign(y=np.sin(blocks.index)))).df.tolist() == [3, 2, 6]
    assert (
        hm.designs.factorial({"a": 2, "b": 3}, replicates=2, blocks=2).value_counts().tolist()
        == [2] * 12
    )
    assert hm.designs.completely_randomised(["a", "b"], replicates=3).value_counts().tolist() == [
        3,
        3,
    ]


@pytest.mark.parametrize("blocks", [False, True])
def test_replicates_are_the_fewest_that_reach_the_power(blocks):
    def power(each):
        df = (3 - blocks) * (each - 1)
        return stats.ncf.sf(stats.f.isf(0.05, 2, df), 2, df, each * 2 / 4)

    needed = hm.designs.replicates([1, 2, 3], sigma=2, power=0.9, blocks=blocks)
    assert power(needed - 1) < 0.9 <= power(needed)


def test_the_paired_shoes_have_an_exact_p_value():
    # Box, Hunter and Hunter (1978): the wear of two materials on ten boys.
    a = [13.2, 8.2, 10.9, 14.3, 10.7, 6.6, 9.5, 10.8, 8.8, 13.3]
    b = [14.0, 8.8, 11.2, 14.2, 11.8, 6.4, 9.8, 11.3, 9.3, 13.6]
    data = {"wear": a + b, "material": list("a" * 10 + "b" * 10), "boy": [*range(10)] * 2}
    fit = hm.ols("wear ~ C(boy) + material", data)
    test = hm.randomisation_test(fit, "material")
    assert test.p == 14 / 1024
    assert test.statistic == pytest.approx(hm.anova(fit).statistic["material"])


def share_as_extreme(formula, data, allocations):
    def statistic(treatment):
        return hm.anova(hm.ols(formula, data.assign(treatment=treatment))).statistic["treatment"]

    observed = statistic(data.treatment)
    return np.mean([statistic(list(one)) >= observed * (1 - 1e-9) for one in allocations])


def test_unequal_groups_equal_brute_force():
    data = pd.DataFrame({"treatment": list("abcaab"), "y": [1, 4, 9, 2, 5, 3.5]})
    expected = share_as_extreme("y ~ treatment", data, set(itertools.permutations(data.treatment)))
    assert hm.randomisation_test(hm.ols("y ~ treatment", data), "treatment").p == pytest.approx(
        expected
    )


def test_a_latin_square_permutes_its_rows_and_columns():
    data = hm.designs.latin_square(list("abcd")).assign(y=np.sin(np.arange(16) ** 2))
    square, orders = data.treatment.to_numpy().reshape(4, 4), list(itertools.permutations(range(4)))
    allocations = {
        tuple(square[np.ix_(rows, columns)].ravel()) for rows in orders for columns in orders
    }
    test = hm.randomisation_test(hm.ols("y ~ .", data), "treatment")
    assert test.p == pytest.approx(share_as_extreme("y ~ .", data, allocations))


def test_whole_plots_move_as_one():
    fit = hm.ols("Y ~ B*V + N", hm.datasets.load("oats"))
    means = hm.datasets.load("oats").groupby(["B", "V"], as_index=False).Y.mean()
    test = hm.randomisation_test(fit, "V", unit="B:V")
    assert test.p == pytest.approx(hm.randomisation_test(hm.ols("Y ~ B + V", means), "V").p)
    assert "all 46,656" in test.note


def test_random_permutations_agree_with_the_f_test_on_normal_data():
    fit = hm.ols("breaks ~ wool + tension", hm.datasets.load("warpbreaks"))
    assert hm.randomisation_test(fit, "wool").p == pytest.approx(hm.anova(fit).p["wool"], abs=0.01)


def test_a_treatment_is_permuted_among_the_units_that_it_was_given_to():
    plots = pd.DataFrame({"plot": range(6), "t": list("aaabbb"), "y": [1.0, 2, 5, 4, 7, 9]})
    rows = pd.concat([plots.assign(y=plots.y + gap) for gap in (-0.5, 0.5)], ignore_index=True)
    gaps = [abs(2 * sum(three) - 28) for three in itertools.combinations(plots.y, 3)]
    fit = hm.ols("y ~ t", rows)
    found = hm.randomisation_test(fit, "t", unit="plot")
    assert found.p == pytest.approx(np.mean(np.array(gaps) >= gaps[0]))
    with pytest.raises(hm.DataError, match="must have one treatment"):
        hm.randomisation_test(fit, "t", unit=rows["plot"] % 3)


def test_a_large_square_has_its_rows_and_columns_permuted_at_random():
    random = np.random.default_rng(0)
    row, column = np.divmod(np.arange(36), 6)
    treatment, y = (row + column) % 6, random.normal(size=(6, 6))
    fit = hm.ols("y ~ C(r) + C(c) + C(t)", {"r": row, "c": column, "t": treatment, "y": y.ravel()})
    moved = [y, *(y[random.permutation(6)][:, random.permutation(6)] for _ in range(3000))]
    squares = np.square(np.reshape(moved, (-1, 36)) @ np.eye(6)[treatment]).sum(axis=1)
    expected = np.mean(squares >= squares[0])
    assert hm.randomisation_test(fit, "C(t)").p == pytest.approx(expected, abs=0.04)
