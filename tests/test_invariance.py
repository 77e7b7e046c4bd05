"""What must not matter does not, in any model."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hatmatrix as hm
from tests.support import analyses
from tests.support.analyses import ALL, INVARIANT, example

SEEDS = st.integers(0, 1000)


@pytest.mark.parametrize("name", INVARIANT)
@settings(max_examples=8)
@given(SEEDS, st.integers(-30, 30), st.integers(-(10**5), 10**5), st.permutations("abcd"))
def test_units_origins_baselines_unused_levels_and_order(name, seed, exponent, origin, levels):
    data = example(seed, 60)
    changed = data.assign(
        x=(data.x + origin) * 10.0**exponent, z=7 - data.z, g=pd.Categorical(data.g, levels)
    )
    changed = changed.sample(frac=1, random_state=seed).iloc[:, ::-1]
    assert_allclose(
        INVARIANT[name](changed, weights="w"), INVARIANT[name](data, weights="w"), 1e-6, 1e-9
    )


@pytest.mark.parametrize("name", ALL)
@settings(max_examples=3)
@given(SEEDS)
def test_a_zero_weight_is_deletion(name, seed):
    data = example(seed, 70)
    data.loc[seed % 7 :: 7, "w"] = 0
    assert_allclose(
        ALL[name](data, weights="w"), ALL[name](data[data.w > 0], weights="w"), 1e-7, 1e-12
    )


@pytest.mark.parametrize("name", ALL)
def test_containers_files_and_blocks(name, tmp_path, monkeypatch):
    data = example(1, 400)
    expected = ALL[name](data, weights="w")
    data.to_parquet(tmp_path / "data.parquet", row_group_size=150)
    data.to_csv(tmp_path / "data.csv", index=False)
    monkeypatch.setattr("hatmatrix.design.blocks.BLOCK_VALUES", 700)
    for source in (
        data,
        pl.from_pandas(data),
        pl.from_pandas(data).lazy(),
        pa.table(data),
        *tmp_path.iterdir(),
    ):
        assert_allclose(ALL[name](source, weights="w"), expected, 1e-10, 1e-10)


@pytest.mark.kernel
@pytest.mark.parametrize("model", [hm.ols, hm.ridge, hm.pls, hm.pcr, hm.logit])
@pytest.mark.parametrize("shape", [(40_000, 24), (150, 3000)])
def test_threads_and_memory_order(model, shape):
    random = np.random.default_rng(0)
    x = random.standard_normal(shape) + random.standard_normal((shape[0], 1))
    x = x[:, :20] if model in (hm.ols, hm.logit) else x
    y = x[:, 0] + 2 * random.standard_normal(len(x)) > 0
    expected = model(x, y, threads=1).coef
    assert_array_equal(model(x, y, threads=3).coef, expected)
    assert_allclose(model(np.asfortranarray(x), y).coef, expected, 1e-6, 1e-10)


@given(SEEDS)
def test_sums_of_squares_add_to_the_total_and_leverages_to_the_rank(seed):
    data = example(seed, 30)
    fit = analyses.linear(data)
    assert hm.anova(fit, type=1).ss.sum() == pytest.approx(29 * data.y.var())
    assert hm.influence(fit).leverage.sum() == pytest.approx(fit.rank)


@pytest.mark.parametrize(
    "make",
    [
        analyses.linear,
        analyses.logit,
        analyses.found,
        *(
            lambda d, m=m: m("y ~ x * g + z", d)
            for m in (hm.stepwise, hm.ridge, hm.pcr, hm.pls, hm.latent_root, hm.box_cox)
        ),
        lambda d: hm.box_tidwell("y ~ x + g", d, transform="x"),
        lambda d: hm.collinearity(analyses.linear(d)),
        lambda d: hm.cross_validate(analyses.found(d)),
        lambda d: hm.misspecification(analyses.linear(d), omit="z"),
        lambda d: hm.without_rows(analyses.linear(d), [1, 2]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*smallest penalty")
def test_every_result_prints_renders_pickles_and_outlives_its_input(make):
    data = example(2, 50).replace({"g": {"b": "<b>"}})
    result = make(data)
    text = str(make(data))
    data.iloc[:, :3] = 0.0
    assert str(result) == str(pickle.loads(pickle.dumps(result))) == text
    assert max(map(len, text.splitlines())) <= 100
    assert "[<b>" not in result._repr_html_()
