"""Rows of lazy frames stay together, in whatever order they come."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm

RNG = np.random.default_rng(1)
N = 3000
DATA = pd.DataFrame({"id": range(N), "x": RNG.normal(size=N), "w": RNG.uniform(1, 2, N)})
DATA = DATA.assign(y=2 * DATA.x + RNG.normal(size=N), g=RNG.choice(list("abc"), N))
DATA = DATA.assign(flag=DATA.w > 1.5, nullable=DATA.w.astype("Float64") ** 2)
WEIGHTED = hm.ols("y ~ x", DATA, weights="w").table()


def merged():
    left, right = DATA[["id", "x", "g"]], DATA[["id", "y", "w"]].sample(frac=1, random_state=0)
    return dd.from_pandas(left, 4).merge(dd.from_pandas(right, 3, sort=False), on="id")


def test_columns_of_a_merge_stay_together():
    m = merged()
    for y, weights in ((m[["y"]], m.w), (m.y, m[["w"]])):
        assert_allclose(hm.ols(m[["x"]], y, weights=weights).table(), WEIGHTED)
    assert_allclose(hm.ols(m[["x", "w"]], m.y, weights="w").table(), WEIGHTED)
    assert_allclose(hm.ols("y ~ x", m, weights=m.w).table(), WEIGHTED)
    assert_allclose(hm.ols(m.x, m.y + 0, weights=m.w).table(), WEIGHTED)


@pytest.mark.parametrize(
    "fit",
    [
        lambda m: hm.ols(m[["x"]], DATA.y.to_numpy()),
        lambda m: hm.ols(DATA[["x"]], m.y),
        lambda m: hm.ols("y ~ x", m, weights=DATA.w.to_numpy()),
        lambda m: hm.ols(m[["x"]].to_dask_array(lengths=True), m.y.to_dask_array(lengths=True)),
        lambda m: hm.ols("y ~ x", DATA).predict(m),
        lambda m: hm.ols("y ~ x", DATA).predict(joined()),
        lambda m: hm.ols(pl.from_pandas(DATA[["x"]]).lazy(), pl.from_pandas(DATA[["y"]]).lazy()),
    ],
)
def test_what_cannot_be_paired_is_refused(fit):
    with pytest.raises(hm.DataError, match=r"collect\(\)"):
        fit(merged())


def test_columns_are_persisted_together():
    m = merged()
    with pytest.raises(hm.DataError, match="persist one frame"):
        hm.ols(m[["x"]].persist(), m.y.persist())
    m = m.persist()
    fit = hm.ols(m[["x"]], m.y, weights=m.w)
    assert_allclose(fit.table(), WEIGHTED)
    assert_allclose(fit.fitted + fit.residuals, m.y.compute())


def joined():
    left, right = pl.from_pandas(DATA[["id", "x", "g"]]), pl.from_pandas(DATA[["id", "y", "w"]])
    return left.lazy().join(right.lazy(), on="id")


def reordered(change=lambda part: part):
    """A merge whose rows are sure to come in a new order each time."""
    seeds = iter(range(10**6))
    m = merged()
    return m.map_partitions(
        lambda part: change(part.sample(frac=1, random_state=next(seeds))), meta=m._meta
    )


@pytest.mark.parametrize("frame", [reordered, joined])
@pytest.mark.parametrize("options", [{"covariance": "HC3"}, {"cluster": "id"}])
def test_sums_need_no_order(frame, options):
    formula = "y ~ poly(x, 2) + g"
    found = hm.ols(formula, frame(), **options)
    assert_allclose(found.table(), hm.ols(formula, DATA, **options).table(), 1e-7)


def test_answers_by_row_need_an_order():
    fit = hm.ols("y ~ x", reordered())
    for answer in (lambda: fit.residuals, lambda: hm.lack_of_fit(fit)):
        with pytest.raises(hm.DataError, match=r"fixed order.*persist"):
            answer()


def test_dropped_rows_need_an_order():
    frame = reordered(lambda part: part.assign(y=part.y.where(part.id != 5)))
    fit = hm.ols("y ~ x", frame, missing="drop")
    assert fit.n == N - 1
    with pytest.raises(hm.DataError, match="persist"):
        _ = fit.dropped


def test_other_values_are_not_taken_for_another_order():
    frame = reordered(lambda part: part.assign(y=part.y.to_numpy()[::-1]))
    with pytest.raises(hm.DataError, match="have changed"):
        hm.ols("y ~ x + g", frame)


def test_frames_from_parquet(tmp_path):
    for at, part in enumerate((DATA[:500], DATA[500:2000], DATA[2000:])):
        part.to_parquet(tmp_path / f"{at}.parquet", index=False)
    frame, alone = dd.read_parquet(tmp_path), dd.read_parquet(tmp_path, columns=["y"])
    for y in (frame.y, frame[["y"]], DATA.y, DATA.y.to_numpy(), alone.y):
        assert_allclose(hm.ols(frame[["x"]], y, weights=frame.w).table(), WEIGHTED)
    with pytest.raises(hm.DataError, match="different row labels"):
        hm.ols(frame[["x"]], DATA.y[::-1])


def test_pandas_beside_dask_is_matched_by_label():
    data = DATA.set_axis(DATA.index * 2)
    x = dd.from_pandas(data[["x"]], 3)
    for y in (data.y, dd.from_pandas(data.y, 3), dd.from_pandas(data.y, 2), da.array(data.y)):
        assert_allclose(hm.ols(x, y, weights=data.w).table(), WEIGHTED)
    with pytest.raises(hm.DataError, match="different row labels"):
        hm.ols(x, data.y[::-1])
    with pytest.raises(hm.DataError, match="different row labels"):
        hm.ols("y ~ x", dd.from_pandas(data, 3), weights=data.w[::-1])


def test_new_rows_in_dask_are_matched_by_label():
    fit, frame = hm.ols(DATA[["x", "w"]], DATA.y, offset=DATA.id), dd.from_pandas(DATA, 3)
    assert_allclose(fit.predict(frame[["w", "x"]], offset=DATA.id), fit.fitted)
    with pytest.raises(hm.DataError, match="different row labels"):
        fit.predict(frame[["x", "w"]], offset=DATA.id[::-1])


def test_columns_of_mixed_types():
    frame, names = dd.from_pandas(DATA, 3), ["x", "flag", "nullable"]
    found = hm.ols(frame[names], frame.y.astype("Float64"))
    pd.testing.assert_frame_equal(found.table(), hm.ols(DATA[names], DATA.y).table())
    with pytest.raises(hm.DataError, match="X must hold numbers"):
        hm.ols(frame[["x", "g"]], frame.y)


def test_a_declared_order_comes_through_parquet(tmp_path):
    state = pd.Categorical(np.where(DATA.y > 0, "sick", "well"), ["well", "sick"])
    data = DATA.assign(state=state, g=pd.Categorical(DATA.g, list("cab")))
    dd.from_pandas(data, 3).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    expected = hm.logit("state ~ x + g", data).coef
    pd.testing.assert_series_equal(hm.logit("state ~ x + g", frame).coef, expected)
    assert hm.logit(frame[["x"]], frame.state).coef["x"] > 0


def test_an_order_that_parquet_lost_is_reported(tmp_path):
    data = DATA.assign(k=pd.Categorical(DATA.id % 3, [2, 0, 1]))
    data.to_parquet(path := tmp_path / "data.parquet")
    with pytest.warns(UserWarning, match="order"):
        found = hm.ols("y ~ k", dd.read_parquet(path))
    assert found.rss == pytest.approx(hm.ols("y ~ k", data).rss)
