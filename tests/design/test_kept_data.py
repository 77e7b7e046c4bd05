"""What a fit keeps of its data: nothing unused in a pickle, and no edit unnoticed."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from hatmatrix.design import prepare
from hatmatrix.sources.screening import Screen

RNG = np.random.default_rng(2)
SECRET = 123456.789
DATA = pd.DataFrame({"x": RNG.normal(size=60), "y": RNG.normal(size=60), "pay": SECRET})
DATA = DATA.assign(name="SECRET", g=pd.Categorical(list("ab") * 30, ["b", "SECRET", "a"]))
DATA.loc[5, ["x", "y"]] = SECRET, np.nan


def saved(path, write, read):
    write(DATA, path)
    return read(path)


SOURCES = {
    "pandas": lambda path: DATA,
    "dict": lambda path: dict(DATA.items()),
    "dask": lambda path: dd.from_pandas(DATA, 3),
    "persisted": lambda path: dd.from_pandas(DATA, 3).persist(),
    "filtered": lambda path: dd.from_pandas(DATA, 3).query("pay > 0"),
    "dask csv": lambda path: saved(path, pd.DataFrame.to_csv, dd.read_csv),
    "dask parquet": lambda path: saved(
        path, pd.DataFrame.to_parquet, lambda p: dd.read_parquet(p, calculate_divisions=True)
    ),
}


def assert_no_secret(stored):
    assert b"SECRET" not in stored
    assert np.float64(SECRET).tobytes() not in stored


@pytest.mark.parametrize("source", SOURCES)
def test_a_pickle_holds_only_what_was_used(source, tmp_path):
    fit = hm.ols("y ~ x + g", SOURCES[source](str(tmp_path / "data")), missing="drop")
    fit.design.data.variables(["name", "pay"])
    assert_no_secret(stored := pickle.dumps(fit))
    pd.testing.assert_series_equal(pickle.loads(stored).residuals, fit.residuals)


def test_a_pickle_holds_only_the_slice_of_a_dask_array():
    values = da.from_array(DATA[["x", "y", "pay"]].dropna().to_numpy(), 20)
    fit = hm.ols(values[:, :1], values[:, 1])
    assert_no_secret(stored := pickle.dumps(fit))
    assert_allclose(pickle.loads(stored).residuals, fit.residuals)


def test_large_data_are_checked_once_in_a_block_and_at_each_pass_outside(monkeypatch):
    checks, digest = [], Screen.digest
    monkeypatch.setattr(Screen, "digest", lambda *given: checks.append(1) or digest(*given))

    def passes(count):
        for _ in range(count):
            design.reduce(len, int.__add__)
        return len(checks)

    with prepare(RNG.normal(size=(300_000, 2)), RNG.normal(size=300_000)) as design:
        assert passes(2) == 1
    with design:
        assert passes(0) == 1
    with design:
        with design.select([0]):
            assert passes(2) == 2
        assert passes(1) == 2
    assert passes(2) == 4


def test_an_edit_is_noticed_after_a_block_that_made_no_pass():
    x = RNG.normal(size=(300_000, 2))
    with prepare(x, RNG.normal(size=300_000)) as design:
        x_before = x[7, 1]
    x[7, 1] += 1
    for _ in range(2):
        with design, pytest.raises(hm.DataError, match="have changed"):
            design.triangle()
    x[7, 1] = x_before
    assert design.triangle().n == len(x)


@pytest.mark.parametrize("kind", [int, float, str, object])
@pytest.mark.parametrize("read_before", [False, True])
def test_an_edit_to_a_column_that_is_read_later_is_noticed(kind, read_before):
    rows = 200_000
    groups = (np.arange(rows) % 7).astype(kind)
    data = {"x": RNG.normal(size=rows), "y": RNG.normal(size=rows), "g": groups}
    found = hm.best_subsets("y ~ x", data)
    if read_before:
        hm.cross_validate(found, groups="g")
    groups[:] = np.sort(groups)
    with pytest.raises(hm.DataError, match="have changed"):
        hm.cross_validate(found, groups="g")


@pytest.mark.parametrize(
    "read", [str, ds.dataset, lambda path: dd.read_parquet(path).assign(t="SECRET")]
)
def test_a_pickle_holds_no_levels_of_unused_columns(read, tmp_path):
    frame = pl.from_pandas(DATA.dropna()).cast({"name": pl.Enum(["SECRET"])})
    frame = frame.with_columns(listed=pl.concat_list("name"), nested=pl.struct("name"))
    frame.write_parquet(path := str(tmp_path / "data.parquet"))
    assert_no_secret(stored := pickle.dumps(fit := hm.ols("y ~ x", read(path))))
    assert_allclose(pickle.loads(stored).residuals, fit.residuals)


@pytest.mark.parametrize("read", [pl.scan_parquet, dd.read_parquet])
def test_an_overwritten_file_is_noticed(read, tmp_path):
    DATA.dropna().to_parquet(path := tmp_path / "data.parquet")
    fit = hm.ols("y ~ x", read(path))
    DATA.dropna()[:20].to_parquet(path)
    with pytest.raises((hm.DataError, pl.exceptions.ComputeError), match="have changed"):
        _ = fit.residuals


def test_a_pickle_keeps_the_order_of_an_enum_that_was_used(tmp_path):
    frame = pl.from_pandas(DATA.dropna()).cast({"g": pl.String}).cast({"g": pl.Enum(["b", "a"])})
    frame.write_parquet(path := tmp_path / "data.parquet")
    fit = pickle.loads(pickle.dumps(hm.ols("y ~ g", path)))
    assert list(fit.coef.index) == ["Intercept", "g[T.a]"]
    assert_allclose(fit.residuals, hm.ols("y ~ g", frame).residuals)


def test_a_small_file_is_not_read_at_every_pass_but_is_still_watched(tmp_path, monkeypatch):
    DATA.dropna().to_parquet(path := tmp_path / "data.parquet")
    design = prepare("y ~ x", path)
    assert design.n == design.reduce(len, int.__add__) == 59
    monkeypatch.delattr("hatmatrix.sources.streams.StreamedSource.reduce")
    assert_allclose(design.collect(lambda block: block.x_matrix()[:, 0]), DATA.dropna().x)
    DATA.dropna()[:20].to_parquet(path)
    with pytest.raises(hm.DataError, match="have changed"):
        design.reduce(len, int.__add__)
