"""Parquet, Arrow datasets and LazyFrames hand over the columns that were saved."""

import datetime
import pickle
from decimal import Decimal

import dask.dataframe as dd
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import hatmatrix as hm
from hatmatrix.sources import streams
from hatmatrix.sources.opening import open_data
from tests.support.sources import read_source

TABLE = pa.table(
    {
        "price": [1.5, None, 3.0],
        "a.b": pa.array([1, 2, None], pa.int8()),
        "^g$": ["a", None, "None"],
        "ok": [True, False, None],
        "day": [datetime.date(1970, 1, 3)] * 3,
        "exact": [Decimal("1.25")] * 3,
    }
)
COLUMNS = TABLE.to_pydict() | {"day": [2, 2, 2]}


def saved(write, path):
    write(TABLE, path)
    return path


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: saved(pq.write_table, folder / "table.parquet"),
        lambda folder: saved(pq.write_table, folder / "table.parquet").parent,
        lambda folder: saved(feather.write_feather, folder / "table.feather"),
        lambda folder: ds.dataset(saved(pq.write_table, folder / "table.parquet")),
        lambda folder: ds.dataset(TABLE),
        lambda folder: pl.scan_parquet(saved(pq.write_table, folder / "table.parquet")),
    ],
    ids=["parquet", "folder", "feather", "dataset", "dataset in memory", "lazy"],
)
def test_every_type_of_column(tmp_path, make):
    assert read_source(make(tmp_path)) == COLUMNS


def test_columns_that_are_not_used_are_not_read(tmp_path):
    pq.write_table(TABLE.append_column("lists", [[[1], [], [2]]]), tmp_path / "a.parquet")
    assert read_source(tmp_path / "a.parquet", names=["price"]) == {"price": [1.5, None, 3]}
    with pytest.raises(hm.DataError, match="lists holds list"):
        read_source(tmp_path / "a.parquet")


def test_pandas_factors_and_index_survive(tmp_path):
    table = pd.DataFrame(
        {
            "price": [1.0, 2.0, 3.0],
            "dose": pd.Categorical(["high", "low", "high"], ["low", "high"]),
            "block": pd.Categorical([3, 1, 3]),
        },
        index=pd.Index([5, 9, 6], name="plot"),
    )
    table.to_parquet(tmp_path / "a.parquet")
    source = open_data(tmp_path / "a.parquet", mentioned=[], threads=1)
    assert source.names == ["price", "dose", "block"]
    columns = source.reduce(source.names, lambda batch: batch.columns, None, progress=False)
    assert (columns["dose"].labels, columns["dose"].declared) == (("low", "high"), True)
    assert set(columns["block"].labels) == {1, 3}
    assert read_source(tmp_path / "a.parquet", ("price", "plot"))["plot"] == [5, 9, 6]


def test_files_may_differ_in_order_and_width_but_not_in_kind(tmp_path):
    pq.write_table(pa.table({"price": [1], "g": [None]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"g": ["a"], "price": [2.5]}), tmp_path / "2.parquet")
    assert read_source(tmp_path / "*.parquet") == {"price": [1, 2.5], "g": [None, "a"]}
    pq.write_table(pa.table({"price": ["3"], "g": ["b"]}), tmp_path / "3.parquet")
    with pytest.raises(hm.DataError, match=r"price holds int64 in .*1\.parquet but string in"):
        read_source(tmp_path / "*.parquet")
    (tmp_path / "4.csv").write_text("price\n1\n")
    with pytest.raises(hm.DataError, match="one format"):
        read_source(tmp_path / "*")


def test_folder_names_are_columns_and_filters_hold(tmp_path):
    table = pa.table({"price": [1.0, 2.0, 3.0], "zone": ["a", "b", "b"]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["zone"])
    assert read_source(tmp_path) == table.to_pydict()
    cheap = ds.dataset(tmp_path, partitioning="hive").filter(ds.field("price") < 3)
    try:
        pickle.dumps(cheap)
    except ValueError:
        pytest.skip("this PyArrow cannot pickle a filtered dataset")
    assert read_source(cheap) == {"price": [1, 2], "zone": ["a", "b"]}


def test_csv_options_on_parquet_are_refused(tmp_path):
    with pytest.raises(hm.DataError, match="is Parquet"):
        hm.csv_file(saved(pq.write_table, tmp_path / "a.parquet"), decimal=",")


def test_rows_are_counted_without_any_column(tmp_path):
    path = saved(pq.write_table, tmp_path / "a.parquet")
    TABLE.to_pandas().to_csv(tmp_path / "a.csv")
    for data in (
        path,
        tmp_path / "a.csv",
        ds.dataset(path),
        pl.scan_parquet(path),
        dd.read_parquet(path),
    ):
        source = open_data(data, mentioned=[], threads=1).located()
        assert source.reduce([], lambda b: (b.start, b.rows), None, progress=False) == (0, 3)


@pytest.mark.parametrize("scan", [ds.dataset, pl.scan_parquet])
def test_batches_are_of_one_size_however_the_rows_were_saved(scan, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "batch_rows", lambda columns: 40)
    pq.write_table(pa.table({"x": range(100)}), tmp_path / "d.parquet", row_group_size=27)
    source = open_data(scan(tmp_path / "d.parquet"), mentioned=["x"], threads=2)
    found = source.reduce(["x"], lambda b: [b.columns["x"].values.tolist()], list.__add__, False)
    assert found == [[*range(40)], [*range(40, 80)], [*range(80, 100)]]
