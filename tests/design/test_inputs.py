"""Containers, missing rows, weights and new rows."""

import datetime
import pickle
import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hatmatrix import DataError, HatmatrixWarning
from hatmatrix.algebra.block import Block
from hatmatrix.design import prepare
from hatmatrix.design.new_responses import new_weights
from hatmatrix.design.new_rows import NewRows
from tests.support.cases import D

CONTAINERS = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "nullable": np.errstate(invalid="ignore")(
        lambda columns: pd.DataFrame(columns).convert_dtypes()
    ),
    "arrow-backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "chunked": lambda columns: pa.concat_tables([pa.table(columns)[:2], pa.table(columns)[2:]]),
}
containers = pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
GAPS = {
    "y": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
    "x": [1, None, 3, 4, 5, 6],
    "g": ["b", "c", None, "a", "b", "a"],
    "b": [True, False, True, False, None, True],
    "day": [datetime.date(1970, 1, day) for day in range(1, 7)],
}
X = np.arange(12.0).reshape(6, 2) ** 2
Y = np.arange(6.0)


def encoded(schema, new):
    return NewRows(schema, new).block.x_matrix()


@containers
def test_every_container_gives_the_same_design(container):
    with pytest.warns(HatmatrixWarning, match=r"dropped 3 of 6 rows .*\(b: 1, g: 1, x: 1\)"):
        design = prepare("y ~ .", container(GAPS))
    assert design.schema.columns == ("x", "g[T.b]", "b[T.True]", "day")
    assert_array_equal(design.block().x_matrix(), [[1, 1, 1, 0], [4, 0, 0, 3], [6, 0, 1, 5]])
    assert (design.n, list(design.index), list(design.dropped)) == (3, [0, 3, 5], [1, 2, 4])
    assert design.schema.variables["day"].unit == "days since 1970-01-01"


@containers
def test_new_rows_may_come_in_another_container(container):
    design = prepare("y ~ .", pd.DataFrame(GAPS), missing="drop")
    new = NewRows(design.schema, container(dict(reversed(GAPS.items()))))
    assert_array_equal(new.complete, [True, False, False, True, False, True])
    assert_array_equal(new.block.x_matrix(), design.block().x_matrix())


@containers
def test_nan_is_missing_and_infinity_is_an_error(container):
    assert prepare("y ~ x", container({"y": Y[:3], "x": [1.0, np.nan, 2.5]}), missing="drop").n == 2
    with pytest.raises(DataError, match="x holds -inf in row 2"):
        prepare("y ~ x", container({"y": [1, 2, None], "x": [1.5, 2.0, -np.inf]}), missing="drop")


def test_time_zones_and_durations():
    noon = pd.to_datetime(["1970-01-02 13:00", None, "1970-01-03 01:00"]).tz_localize("Etc/GMT-1")
    data = pd.DataFrame({"y": Y[:3], "t": noon, "d": pd.to_timedelta([12, 1, 48], unit="h")})
    for table in (data, pa.Table.from_pandas(data), data.astype({"t": object})):
        found = prepare("y ~ t + d", table, missing="drop").block().x_matrix()
        assert_array_equal(found, [[1.5, 0.5], [2, 2]])


def test_missing_rows_with_a_repeated_index():
    data = pd.DataFrame(GAPS, index=list("aabbcc"))
    design = prepare("y ~ x + g", data, missing="drop")
    assert (list(design.index), list(design.dropped)) == (list("abcc"), list("ab"))
    with pytest.raises(DataError, match=r"2 of 6 rows have missing values or NaN \(g: 1, x: 1\)"):
        prepare("y ~ x + g", data, missing="raise")


@pytest.mark.parametrize("order", "CF")
def test_missing_values_in_a_matrix_are_counted_by_column(order):
    x = X.copy(order)
    x[[1, 4], 1] = np.nan
    with pytest.warns(HatmatrixWarning, match=r"\(x1: 2, y: 1\)"):
        design = prepare(x, np.ma.masked_equal(Y, 0))
    assert_array_equal(design.block().x_matrix(), X[[2, 3, 5]])


def test_a_zero_weight_deletes_the_row():
    data = D.assign(x=[1, 2, 3, 4, np.nan, 6])
    design = prepare("y ~ x", data, weights=[1, 2, 3, 4, 0, 0])
    assert (design.n, list(design.index), len(design.dropped)) == (4, [0, 1, 2, 3], 0)
    assert_array_equal(design.block().weights, [1, 2, 3, 4])
    assert prepare("y ~ z", D.assign(w=D.x < 4), weights="w").n == 3


@pytest.mark.parametrize(
    "x",
    [X.tolist(), X.astype(np.float32), X.astype(">i4"), X.astype(object), pd.DataFrame(X)],
    ids=["list", "float32", "big-endian", "object", "unnamed frame"],
)
def test_arrays_of_any_kind(x):
    design = prepare(x, list(Y))
    assert design.schema.names == ("Intercept", "x0", "x1")
    assert_array_equal(design.block().x_matrix(), X)


@containers
def test_a_table_as_x_is_matched_by_name(container):
    table = {"a": [1.0, 2.0, 4.0], "b": [True, False, True]}
    schema = prepare(container(table), pd.Series(Y[:3], name="price")).schema
    assert (schema.columns, schema.responses) == (("a", "b"), ("price",))
    assert_array_equal(encoded(schema, {"b": [1], "other": ["z"], "a": [7]}), [[7, 1]])
    assert_array_equal(encoded(schema, [7, 1]), [[7, 1]])
    assert_array_equal(encoded(schema, pd.Series({"b": 1, "a": 7})), [[7, 1]])
    with pytest.raises(DataError, match="no column 'b'"):
        NewRows(schema, container({"a": [1.0, 2.0, 3.0], "c": [1.0, 2.0, 3.0]}))


def test_a_column_of_x_may_be_the_weights():
    design = prepare(D[["x", "z"]], D.y, weights="x")
    assert design.schema.columns == ("z",)
    assert_array_equal(design.block().weights, D.x)


def test_several_responses():
    for design in (prepare("y + x ~ z", D), prepare(D.z, D[["y", "x"]])):
        assert design.schema.responses == ("y", "x")
        second = design.response(1)
        assert second.schema.responses == ("x",)
        assert_array_equal(second.block().y_matrix(), D[["x"]])
        assert_allclose(second.triangle().centred, prepare("x ~ z", D).triangle().centred)
    assert prepare(X, X).schema.responses == ("y0", "y1")


def test_a_response_of_labels():
    for design in (prepare("g ~ x", D, labels=True), prepare(D.x, D.g, labels=True)):
        assert design.schema.response_levels == ("a", "b")
        assert_array_equal(design.block().y_matrix()[:, 0], [0, 0, 0, 1, 1, 1])
    assert prepare("I(x > 2) ~ z", D, labels=True).schema.response_levels == (False, True)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X, Y[:5], {}, "X has 6 rows, but y has 5"),
        (X[:0], Y[:0], {}, "no rows"),
        (X, Y * np.nan, {}, "no row can be used"),
        (X + 1j, Y, {}, "complex"),
        (X[None], Y, {}, "one or two dimensions"),
        (X, 3.0, {}, "y must be a vector"),
        ([[1, 2], [3]], [1, 2], {}, "different lengths"),
        ([["a"], ["b"]], [1, 2], {}, "X must hold numbers"),
        (D[["x", "g"]], D.y, {}, "g is text"),
        (X, D.g, {}, "needs numbers in g"),
        (X, None, {}, "None"),
        (D, "y", {}, "formula first"),
        (D[["x"]], D.y[::-1], {}, "different row labels"),
        (np.where(X == 9, np.inf, X), Y, {}, "x1 holds inf in row 1"),
        (X, Y, {"weights": Y - 1}, "cannot be negative"),
        (X, Y, {"weights": Y * 0}, "every weight is zero"),
        (X, Y, {"weights": [1, 2]}, "weights has 2 rows"),
        (X, Y, {"weights": 2}, "one value for each row"),
        (X, Y, {"weights": "w"}, "names no column"),
        (X, Y, {"missing": "skip"}, "not one of"),
        ("y ~ x", X, {}, "named columns"),
        ("y ~ x", {"y": [1, 2], "x": [1]}, {}, "differ in length"),
        ("y ~ x", {"y": [1, 2], "x": [[1], [2, 3]]}, {}, "different lengths"),
        ("y ~ x", D.set_axis(list("yxxg"), axis=1), {}, "several columns named x"),
        ("y ~ x", D, {"weights": "g"}, "needs numbers in g"),
        ("y ~ x", D, {"weights": D.x[::-1]}, "different row labels"),
    ],
)
def test_bad_input_says_why(x, y, options, message):
    with pytest.raises(DataError, match=message):
        prepare(x, y, **options)


def test_offsets_of_new_rows():
    named = prepare("y ~ x + offset(log(z + 1))", D).schema
    assert_allclose(NewRows(named, {"x": 1, "z": [0, 3]}).block.offset, np.log([1, 4]))
    given = prepare(X, Y, offset=Y).schema
    assert_array_equal(NewRows(given, X[:2], offset=[5, np.nan]).block.offset, [5])
    with pytest.raises(DataError, match="offset was an array"):
        NewRows(given, X)


def test_new_rows_of_which_none_is_complete():
    new = NewRows(prepare("y ~ x*g", D).schema, {"x": [1], "g": [None]})
    assert (new.block.x_matrix().shape, list(new.complete)) == ((0, 3), [False])


def test_a_sub_model_needs_only_its_own_variables():
    schema = prepare("y ~ x + g + z", D).select([2, 1]).schema
    assert (schema.formula, list(schema.variables)) == ("y ~ z + g", ["z", "g"])
    assert_array_equal(encoded(schema, {"g": "b", "z": 4}), [[4, 1]])
    schema = prepare(X, Y).select([1]).schema
    for new in ([[np.nan, 7]], [[7]], {"x1": 7}):
        assert_array_equal(encoded(schema, new), [[7]])
    assert_array_equal(NewRows(prepare("y ~ x", D).select([]).schema, D).complete, [True] * 6)


def test_small_input_may_be_changed_afterwards():
    x, data = X.copy(), D.to_dict("list")
    arrays, formula = prepare(x, Y), prepare("y ~ x", data)
    x[0, 0] = data["x"][0] = data["z"][0] = 99
    assert_array_equal(arrays.block().x_matrix(), X)
    assert_array_equal(formula.data.variables(["x", "z"]), D[["x", "z"]])


def test_large_input_is_not_copied_and_a_change_is_noticed():
    x = np.random.default_rng(0).normal(size=(300_000, 2))
    design = prepare(x, x[:, 0] + 1)
    assert np.shares_memory(design.block().x_matrix(), x)
    restored = pickle.loads(pickle.dumps(design))
    x[123_456, 1] += 1
    with pytest.raises(DataError, match="have changed"):
        design.collect(Block.y_matrix)
    assert len(restored.collect(Block.y_matrix)) == len(x)


def test_a_pickle_leaves_other_columns_behind():
    assert b"secret" not in pickle.dumps(prepare("y ~ x", D.assign(note="secret")))


def test_arrays_import_neither_pandas_nor_formulaic():
    script = (
        "import sys, numpy; from hatmatrix.design import prepare;"
        "prepare(numpy.eye(3), numpy.ones(3)).triangle();"
        "print({'pandas', 'formulaic', 'pyarrow', 'tqdm'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_dask_arrays_take_values_in_memory_beside_them():
    x, y = D[["x", "z"]].to_numpy(float), D.y.astype(float)
    lazy, options = da.from_array(x, chunks=(4, 2)), {"weights": D.x, "offset": D[["z"]].to_numpy()}
    for responses in (y, D[["y", "x"]]):
        found, expected = (prepare(each, responses, **options) for each in (lazy, x))
        assert found.schema.responses == expected.schema.responses
        assert_array_equal(found.block().net_responses(), expected.block().net_responses())
        assert_array_equal(found.weights(), D.x)
    with pytest.raises(DataError, match="one value for each row, not 2"):
        prepare(lazy, y, weights=x)
    with pytest.raises(DataError, match="must hold numbers"):
        prepare(lazy.astype(str), y)


def test_a_pickle_has_no_labels_of_rows_that_were_cut_off():
    labels = pd.MultiIndex.from_arrays([[*"abcde", "secret"], range(6)])
    assert b"secret" not in pickle.dumps(prepare("y ~ x", D.set_index(labels)[:5]))


@pytest.mark.parametrize("row", [dict, pd.Series])
def test_one_new_row_may_name_its_weight(row):
    assert new_weights("weights", "w", row({"x": 1, "y": 2, "w": 3}), 1).tolist() == [3]


@pytest.mark.parametrize(("given", "cause"), [([1, 2], "2 values for 6"), (-D.x, "not negative")])
def test_bad_weights_of_a_test_set_are_refused(given, cause):
    with pytest.raises(DataError, match=cause):
        new_weights("weights", given, D, 6)
