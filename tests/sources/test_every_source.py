"""One awkward table gives the same fit, however it reaches the model."""

import pickle
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm

DOSES = ["low", "mid", "high"]
FORMULA = "y ~ C(id) + dose + price + I(price > 0.35) + day + count"


def awkward():
    random, n = np.random.default_rng(1), 300
    table = pd.DataFrame(
        {
            "y": random.normal(size=n),
            "id": pd.array(10**18 + 20 * random.integers(12, size=n), "Int64"),
            "dose": pd.Categorical(random.choice(DOSES, n), DOSES, ordered=True),
            "price": [Decimal(int(cents)).scaleb(-2) for cents in random.integers(30, 41, n)],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(400, size=n), "D"),
            "count": pd.array(random.integers(9, size=n), "Int64"),
        }
    )
    table.loc[::7, "price"] = Decimal("12.35")
    for position, name in enumerate(table):
        table.loc[position + 3 :: 41, name] = None
    return table[random.random(n) < 0.8]


TABLE = awkward()
COMPLETE = TABLE.dropna()


def by_hand():
    """The design matrix, without any of the library's reading or coding."""
    ids, prices = [int(i) for i in COMPLETE.id], list(COMPLETE.price)
    columns = {"Intercept": np.ones(len(ids))}
    columns |= {f"C(id)[T.{level}]": [i == level for i in ids] for level in sorted(set(ids))[1:]}
    columns |= {f"dose[T.{level}]": COMPLETE.dose == level for level in DOSES[1:]}
    columns["price"] = [float(price) for price in prices]
    columns["dear"] = [price > Decimal("0.35") for price in prices]
    columns["day"] = (COMPLETE.day - pd.Timestamp("1970-01-01")).dt.days
    columns["count"] = COMPLETE["count"]
    return pd.DataFrame({name: np.asarray(values, float) for name, values in columns.items()})


def in_polars():
    return pl.from_arrow(pa.table(TABLE)).with_columns(
        pl.col("dose").cast(pl.String).cast(pl.Enum(DOSES))
    )


def one_file(folder, write, name):
    write(folder / name)
    return folder / name


def parts(folder, suffix="parquet"):
    for number, start in enumerate(range(0, len(TABLE), 90)):
        part, path = TABLE.iloc[start : start + 90], folder / f"part-{number}.{suffix}"
        part.to_csv(path) if suffix == "csv" else part.to_parquet(path)
    return folder


SOURCES = {
    "pandas": lambda _: TABLE,
    "pandas on Arrow": lambda _: TABLE.convert_dtypes(dtype_backend="pyarrow"),
    "dict": lambda _: dict(TABLE.items()),
    "Polars": lambda _: in_polars(),
    "Polars Int128": lambda _: in_polars().cast({"id": pl.Int128, "count": pl.Int128}),
    "lazy": lambda _: in_polars().lazy(),
    "lazy Int128": lambda _: in_polars().cast({"id": pl.Int128}).lazy(),
    "Arrow": lambda _: pa.table(TABLE),
    "dataset in memory": lambda _: ds.dataset(pa.table(TABLE)),
    "dataset": lambda folder: ds.dataset(parts(folder)),
    "CSV": lambda folder: one_file(folder, TABLE.to_csv, "a.csv"),
    "CSV glob": lambda folder: parts(folder, "csv") / "*.csv",
    "Feather": lambda folder: one_file(folder, TABLE.to_feather, "a.feather"),
    "Parquet": lambda folder: one_file(folder, TABLE.to_parquet, "a.parquet"),
    "Parquet by Polars": lambda folder: one_file(folder, in_polars().write_parquet, "a.parquet"),
    "glob": lambda folder: parts(folder) / "*.parquet",
    "list": lambda folder: sorted(parts(folder).iterdir()),
    "folder": parts,
    "Dask": lambda _: dd.from_pandas(TABLE.astype({"price": PRICES}), npartitions=3),
    "Dask from Parquet": lambda folder: dd.read_parquet(parts(folder)),
}
PRICES = pd.ArrowDtype(pa.decimal128(5, 2))


@pytest.fixture(params=SOURCES)
def source(request, tmp_path):
    return request.param, SOURCES[request.param](tmp_path)


def test_the_fit_is_that_of_the_design_built_by_hand(source):
    name, data = source
    # Text has no way to declare an order.
    formula = FORMULA.replace("dose", f"C(dose, levels={DOSES})") if "CSV" in name else FORMULA
    fit = hm.ols(formula, data, missing="drop")
    x, y = by_hand(), COMPLETE.y.to_numpy()
    expected = np.linalg.lstsq(x, y)[0]
    assert_allclose(fit.coef, expected, rtol=1e-6)
    assert list(fit.coef.index[:12]) == list(x.columns[:12])
    for model in (fit, pickle.loads(pickle.dumps(fit))):
        assert_allclose(model.residuals, y - x @ expected, atol=1e-8)
    predicted = np.asarray(fit.predict(data))
    assert_allclose(predicted[TABLE.notna().all(axis=1)], x @ expected, atol=1e-8)


def test_long_labels_make_the_same_clusters(source):
    plain = TABLE.assign(id=(TABLE.id - 10**18).astype(float))
    expected = hm.ols("y ~ count", plain, cluster="id", missing="drop").table()
    found = hm.ols("y ~ count", source[1], cluster="id", missing="drop").table()
    assert_allclose(found, expected, rtol=1e-10)


def test_the_dot_leaves_out_the_stored_index(source):
    fit = hm.ols("y ~ . - id", source[1], missing="drop")
    assert list(fit.terms) == ["dose", "price", "day", "count"]
