"""The same rows give the same answer, or the same refusal, wherever they are kept."""

import dask.dataframe as dd
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm

DATA = pd.DataFrame({"y": [1.0, 3, 2, 5, 4, 7], "x": range(1, 7), "z": [1, 0, 0, 1, 1, 0]})


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_rows_out_of_order_are_refused(convert):
    with pytest.raises(hm.DataError, match="row labels"):
        hm.ols("y ~ z", convert(DATA), offset=DATA.x[::-1])
    with pytest.raises(hm.DataError, match="row labels"):
        hm.ols(convert(DATA[["x"]]), DATA.y[::-1])


@pytest.mark.parametrize("keys", [[0.5, 1, 2.5], pd.date_range("2024-01-01", periods=3).date])
def test_folder_keys_keep_their_kind(keys, tmp_path):
    data = DATA.assign(k=[*keys, *keys])
    data.to_parquet(tmp_path, partition_cols=["k"])
    assert_allclose(hm.ols("y ~ k", tmp_path).coef, hm.ols("y ~ k", data).coef)


def test_weights_are_read_with_new_rows(tmp_path):
    DATA.to_csv(path := tmp_path / "new.csv", index=False)
    fit = hm.ols("y ~ z", DATA, weights="x")
    expected = fit.predict(DATA, interval="prediction", weights=DATA.x)
    for new in (path, pl.scan_csv(path), dd.from_pandas(DATA, 2)):
        assert_allclose(fit.predict(new, interval="prediction", weights="x"), expected)


@pytest.mark.parametrize("levels", [["WD ", "New"], ["01", "02"]])
def test_levels_match_as_they_were_written(levels, tmp_path):
    data = DATA.assign(g=levels * 3)
    data.to_csv(path := tmp_path / "data.csv", index=False)
    assert_allclose(hm.ols("y ~ C(g)", path).predict({"g": levels}), [7 / 3, 5])
    assert_allclose(hm.ols("y ~ C(g)", data).predict(path), [7 / 3, 5] * 3)


def test_dates_compare_with_text():
    data = DATA.assign(t=pd.date_range("2024-01-01", periods=6))
    assert_allclose(hm.ols("y ~ I(t > '2024-01-04')", data).coef, [2.75, 2.75])


def test_the_user_hears_that_dask_makes_factors_of_folder_keys(tmp_path):
    DATA.to_parquet(tmp_path, partition_cols=["z"])
    with pytest.warns(UserWarning, match="folder key z"):
        hm.ols("y ~ z", dd.read_parquet(tmp_path))
    assert hm.ols("y ~ C(z)", dd.read_parquet(tmp_path)).df_resid == 4
