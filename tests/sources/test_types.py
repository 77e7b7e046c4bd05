"""Labels keep their digits and their order, and values are those that pandas gives."""

import datetime
import pickle
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from hatmatrix.sources.columns import to_column
from hatmatrix.sources.csv import records
from hatmatrix.sources.portions import common_order
from tests.support.sources import read_source

Y = [1.0, 3, 2, 5, 4, 7, 9]


def means(data, term="C(g)"):
    return hm.ols(f"y ~ 0 + {term}", data, missing="drop").coef


def spaced(first, step=1):
    return [*(first + step * (row // 2) for row in range(6)), None]


@pytest.mark.parametrize(
    "labels",
    [
        spaced(10**18),
        [*spaced(10**18)[:6], np.nan],
        spaced(10**30),
        spaced(Decimal("1.00000000000000000001"), Decimal("1e-20")),
        pd.array(spaced(2**64 - 9), "UInt64"),
        np.ma.array([*spaced(10**18)[:6], 0], mask=[0] * 6 + [1]),
        pa.array(spaced(Decimal(10**20)), pa.decimal128(38, 2)),
        pl.Series(spaced(2**127 - 9), dtype=pl.Int128),
    ],
)
def test_long_labels_stay_apart(labels):
    assert_allclose(means({"y": Y, "g": labels}), [2, 3.5, 5.5])


@pytest.mark.parametrize(
    ("codes", "levels"),
    [
        ("1.1 1.10 1.2", ["1.1", "1.10", "1.2"]),
        ("007 7 8", ["007", "7", "8"]),
        ("2.50 9 10", ["2.50", "9", "10"]),
        ("1.0 2.0 10.0", ["1", "2", "10"]),
        (" ".join(str(10**24 + k) for k in range(3)), [str(10**24 + k) for k in range(3)]),
    ],
)
def test_codes_in_a_text_file(codes, levels, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_BYTES", 256)
    cells = [*np.repeat(codes.split(), 2), "NA"]
    path = tmp_path / "a.csv"
    path.write_text("y,g\n" + "".join(f"{y},{g}\n" * 40 for y, g in zip(Y, cells, strict=True)))
    fit = hm.ols("y ~ 0 + C(g)", path, missing="drop")
    assert list(fit.coef.index) == [f"C(g)[{level}]" for level in levels]
    assert_allclose(fit.coef, [2, 3.5, 5.5])
    (tmp_path / "new.csv").write_text(f"g\n{cells[2]}\n")
    assert_allclose(fit.predict(tmp_path / "new.csv"), [3.5])


def test_long_integers_in_a_text_file_compare_exactly(tmp_path):
    pd.DataFrame({"y": Y, "g": pd.array(spaced(10**18), "Int64")}).to_csv(tmp_path / "a.csv")
    fit = hm.ols(f"y ~ I(g == {10**18 + 1})", tmp_path / "a.csv", missing="drop")
    assert_allclose(fit.coef, [3.75, -0.25])


@pytest.mark.parametrize("cells", ["1 1 2 2 NA NA", "a a b b NA NaN", "A A B B NA NULL"])
def test_missing_values_stay_missing_in_factors(cells, tmp_path):
    pd.DataFrame({"y": Y[:6], "g": cells.split()}).to_csv(tmp_path / "a.csv")
    assert_allclose(means(hm.csv_file(tmp_path / "a.csv", factors="g"), "g"), [2, 3.5])


def test_namibia_is_a_level_but_not_in_silence(tmp_path):
    (tmp_path / "a.csv").write_text("y,g\n1,NA\n3,NA\n2,ZA\n5,ZA\n")
    with pytest.warns(hm.HatmatrixWarning, match="missing_values='NA'"):
        assert_allclose(means(hm.csv_file(tmp_path / "a.csv", factors="g"), "g"), [2, 3.5])


@pytest.mark.parametrize("kind", [pa.decimal128(5, 2), pa.decimal128(38, 20), pa.decimal256(40, 2)])
def test_decimals_are_the_nearest_floats(kind):
    decimals = [Decimal(cents).scaleb(-2) for cents in range(-999, 1000)]
    values = to_column("v", pa.array([0, *decimals, None], kind)[1:]).values
    np.testing.assert_array_equal(values, [*map(float, decimals), np.nan])


@pytest.mark.parametrize(
    "values",
    [
        np.ma.array(np.array(["1970-01-03", "2000-01-01"], "M8[ns]"), mask=[0, 1]),
        np.ma.array(np.array([48, 1], "m8[h]"), mask=[0, 1]),
        [datetime.timedelta(days=2), None],
        pd.Series([pd.Timedelta(days=2), pd.NaT], dtype=object),
        [np.timedelta64(48, "h"), None],
        [np.datetime64("1970-01-03"), None],
    ],
)
def test_times_are_days(values):
    column = to_column("t", values)
    np.testing.assert_array_equal(column.values, [2, np.nan])
    assert column.unit.startswith("days")


def saved(table, folder, **options):
    pq.write_table(table, folder / "a.parquet", **options)
    return folder / "a.parquet"


def test_stale_notes_of_pandas_do_not_make_a_factor(tmp_path):
    table = pa.table(pd.DataFrame({"y": Y, "x": pd.Categorical(list("aabbccc"))}))
    table = table.set_column(1, "x", [[1, 2, 3, 4, 5, 6, 8]])
    for data in (table, ds.dataset(table), saved(table, tmp_path), ds.dataset(tmp_path)):
        assert list(hm.ols("y ~ x", data).coef.index) == ["Intercept", "x"]


def test_unordered_categories_keep_their_declared_order(tmp_path):
    state = pd.Categorical(["sick", "well"] * 3 + ["sick"], ["well", "sick"])
    table = pa.table(pd.DataFrame({"y": Y, "g": state}))
    bare = pa.table({"y": Y, "g": state})
    for data in (table, bare, ds.dataset(table), saved(table, tmp_path), ds.dataset(tmp_path)):
        assert list(means(data, "g").index) == ["g[well]", "g[sick]"]


@pytest.mark.parametrize(
    ("levels", "options"), [([2, 1], {}), (["b", "a"], {"use_dictionary": False})]
)
def test_a_lost_order_is_reported(levels, options, tmp_path):
    table = pa.table(pd.DataFrame({"y": Y[:6], "g": pd.Categorical(levels * 3, levels)}))
    path = saved(table, tmp_path, **options)
    with pytest.warns(hm.HatmatrixWarning, match="order"):
        means(path, "g")
    assert_allclose(means(path, f"C(g, levels={levels})"), [7 / 3, 5])


@pytest.mark.parametrize(
    ("orders", "expected"),
    [("lm mh", "lmh"), ("ac bc", "abc"), ("lm ml", None), ("lh mh", None), ("zy", "zy")],
)
def test_orders_of_several_files(orders, expected):
    assert common_order(orders.split()) == (expected and tuple(expected))


def test_a_query_that_fails_late_is_no_fit():
    query = pl.LazyFrame({"y": ["1"] * 600_000 + ["?"]}).cast({"y": pl.Float64})
    with pytest.raises(pl.exceptions.InvalidOperationError):
        hm.ols("y ~ 1", query)


def test_polars_that_hides_errors_is_refused(monkeypatch):
    monkeypatch.setattr(pl, "__version__", "1.36.1")
    with pytest.raises(hm.DataError, match=r"1\.37.*collect"):
        hm.ols("y ~ 1", pl.LazyFrame({"y": Y}))


def test_folder_glob_list_and_dataset_agree(tmp_path):
    files = {
        "year=2023/0.parquet": {"x": pa.array([1.5], pa.float32()), "k": pa.array([1], pa.int8())},
        "year=2024/0.parquet": {"x": [1.7e9 + 1], "k": [1000.5]},
        "_temporary/year=2025/0.parquet": {"x": [0.0], "k": [0]},
    }
    for name, columns in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        pq.write_table(pa.table(columns), tmp_path / name)
        pd.DataFrame(pa.table(columns).to_pydict()).to_csv((tmp_path / name).with_suffix(".txt"))
    expected = {"x": [1.5, 1.7e9 + 1], "k": [1, 1000.5], "year": [2023, 2024]}
    assert read_source(tmp_path / "**/*.txt", ["x"]) == expected
    for text in list(tmp_path.rglob("*.txt")):
        text.unlink()
    (tmp_path / "_SUCCESS").touch()
    dataset = ds.dataset(tmp_path, partitioning="hive")
    for data in (tmp_path, tmp_path / "**/*", sorted(tmp_path.rglob("*.parquet")), dataset):
        assert read_source(data) == expected
        assert read_source(data, names=["year"]) == {"year": [2023, 2024]}
    assert read_source(dataset.filter(ds.field("k") > 5))["x"] == [1.7e9 + 1]


SECRET = "hunter2-" * 3


@pytest.mark.parametrize(
    "make",
    [
        lambda table, _: pl.from_arrow(table).lazy().head(7),
        lambda table, _: pl.from_arrow(table).cast({"g": pl.Categorical}).head(7),
        lambda table, _: table.slice(0, 7),
        lambda table, _: table.to_pandas().astype({"g": "category"}).head(7),
        lambda table, _: table.to_pandas().assign(y=[*Y, np.nan]),
        lambda table, _: ds.dataset(table.slice(0, 7)),
        lambda table, _: ds.dataset([ds.dataset(table)]).filter(ds.field("y") < 10),
        saved,
    ],
)
def test_a_pickle_holds_nothing_that_the_model_did_not_use(make, tmp_path):
    table = pa.table({"y": [*Y, None], "g": [*"aabbccc", SECRET], "note": [SECRET] * 8})
    fit = hm.ols("y ~ g", make(table, tmp_path), missing="drop")
    pickled = pickle.dumps(fit)
    assert SECRET.encode() not in pickled
    assert_allclose(pickle.loads(pickled).residuals, fit.residuals)


def test_codes_stay_apart_in_an_interaction(tmp_path):
    (tmp_path / "a.csv").write_text("y,g,h\n1,1.1,a\n3,1.1,a\n2,1.10,a\n5,1.10,a\n")
    assert_allclose(means(tmp_path / "a.csv", "interaction(g, h)"), [2, 3.5])


def test_dask_takes_decimals_without_a_whole_part(tmp_path):
    table = pa.table({"y": [1, 2, 3, 5], "v": [Decimal(f"0.{k}0") for k in (1, 2, 3, 4)]})
    assert_allclose(hm.ols("y ~ v", dd.read_parquet(saved(table, tmp_path))).coef, [-0.5, 13])


def test_periods_are_a_factor_in_arrow_and_its_files(tmp_path):
    quarters = pd.PeriodIndex(["2021Q1", "2020Q2", None, "2020Q1"] * 2, freq="Q")
    frame = pd.DataFrame({"q": quarters, "y": [3, 2, 0, 1, 5, 4, 0, 3]})
    frame.to_parquet(path := tmp_path / "periods.parquet")
    for data in (pa.table(frame), path, ds.dataset(path)):
        coef = hm.ols("y ~ 0 + q", data, missing="drop").coef
        assert coef.to_dict() == pytest.approx({"q[2020Q1]": 2, "q[2020Q2]": 3, "q[2021Q1]": 4})


def test_a_null_among_the_labels_of_a_dictionary_is_missing():
    cells = pa.DictionaryArray.from_arrays([2, 1, 0, None], ["a", None, "b"])
    column = to_column("g", cells)
    assert (column.labels, column.values.tolist()) == (("a", "b"), [1, -1, 0, -1])


def test_new_rows_may_hold_truth_values_with_gaps():
    x = pd.DataFrame({"b": [False, True, False, True]})
    fit = hm.ols(x.to_numpy(), [1, 5, 3, 7])
    assert_allclose(fit.predict([[True], [False]]), [6, 2])
    assert_allclose(fit.predict([[True], [None], [False]]), [6, np.nan, 2])


@pytest.mark.parametrize(
    ("cells", "message"),
    [([[1], [2, 3], [4]], "each cell must be one value"), ([1, 10**400, 2], "past 1e308")],
)
def test_cells_that_are_no_numbers_or_labels_are_refused(cells, message):
    with pytest.raises(hm.DataError, match=message):
        to_column("x", pd.Series(cells, dtype=object))


@pytest.mark.parametrize("physical", [pl.UInt8, pl.UInt32])
@pytest.mark.parametrize("values", [["k255", None, "k3", "k255"], [None, None], []], ids=str)
def test_a_polars_categorical_has_only_the_labels_of_its_own_rows(values, physical):
    kind = pl.Categorical(pl.Categories.random(physical=physical))
    others = pl.Series([f"k{k}" for k in range(1, 256)], dtype=kind)
    column = to_column("g", pl.Series(values, dtype=others.dtype))
    assert column.labels == tuple(dict.fromkeys(filter(None, values)))
    assert [(*column.labels, None)[code] for code in column.values] == values
    assert not column.declared
