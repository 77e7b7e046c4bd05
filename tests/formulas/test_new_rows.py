import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hatmatrix.design.new_rows import NewRows
from hatmatrix.design.preparation import prepare
from hatmatrix.errors import DataError
from hatmatrix.formulas.schema import Schema
from hatmatrix.sources.columns import to_column
from hatmatrix.sources.protocol import Batch

D = pd.DataFrame({"y": np.arange(12.0) ** 2, "x": np.arange(12.0), "g": list("abc") * 4})
NEW = pd.DataFrame({"x": [1, 99, 2, np.nan, 3], "g": list("abzac"), "w": 2.0}, index=list("vwxyz"))


def matrix(rows):
    return rows.collect(lambda block: block.x_matrix())


@pytest.mark.parametrize("term", ["bs(x, df=4)", "cut(x, 3)", "interaction(g, cut(x, 2))"])
def test_only_the_rows_with_unseen_values_are_nan(term):
    schema = prepare(f"y ~ g + {term}", D).schema
    found = matrix(NewRows(schema, NEW, unseen="nan"))
    assert np.isnan(found[1:4]).all()
    assert_array_equal(found[[0, 4]], matrix(NewRows(schema, NEW.iloc[[0, 4]])))
    assert np.isnan(matrix(NewRows(schema, NEW.iloc[1:3], unseen="nan"))).all()
    with pytest.raises(DataError, match="unseen='nan'"):
        NewRows(schema, NEW)


def test_a_batch_is_as_its_table():
    schema = prepare("y ~ x * g", D).schema
    batch = Batch({name: to_column(name, NEW[name]) for name in NEW}, len(NEW))
    given, table = (NewRows(schema, new, weights="w", unseen="nan") for new in (batch, NEW))
    assert_array_equal(matrix(given), matrix(table))
    assert_array_equal(given.weights(), [2] * 5)
    assert given.index is None
    assert list(table.index) == list("vwxyz")


@pytest.mark.parametrize("declared", [True, False])
def test_labels_compare_in_the_order_of_the_fit(declared):
    order = ["low", "mid", "high"]
    ordered = pd.Categorical(order, order, ordered=True)
    data = {"y": [1, 2, 4], "g": ordered if declared else order}
    schema = Schema.from_json(prepare("y ~ I(g > 'low')", data).schema.to_json())
    for new in (order, ordered, ordered.reorder_categories(order[::-1])):
        assert_array_equal(matrix(NewRows(schema, {"g": new}))[:, 0], [0, 1, declared])
    if declared:
        assert_array_equal(
            matrix(NewRows(schema, {"g": ["x", "low"]}, unseen="nan")), [[np.nan], [0]]
        )
        with pytest.raises(DataError, match=r"'x'.*unseen='nan'"):
            NewRows(schema, {"g": "x"})


@pytest.mark.parametrize(
    ("levels", "new", "positions"),
    [
        (["0.50", "02"], [0.5, 2, 3], [0, 1, None]),
        (["1.1", "1.10", "2.50", "2.500"], [1.1, 2.5], [0, None]),
        ([1.1, 7], ["1.1", "7.0", "007", "1.10"], [0, 1, 1, None]),
        (["02", "10", "a "], ["10.0", "a", "010", "2"], [1, 2, None, None]),
    ],
)
def test_a_level_in_another_spelling(levels, new, positions):
    schema = prepare("y ~ 0 + C(g)", {"y": range(len(levels)), "g": levels}).schema
    found = matrix(NewRows(schema, {"g": new}, unseen="nan"))
    assert [None if np.isnan(row).all() else row.argmax() for row in found] == positions


def test_numbers_find_the_padded_codes_of_a_file(tmp_path):
    (path := tmp_path / "codes.csv").write_text("y,g\n1,0.50\n3,0.50\n2,02\n5,02\n")
    schema = prepare("y ~ 0 + C(g)", path).schema
    assert_array_equal(matrix(NewRows(schema, {"g": [0.5, 2]})), np.eye(2))
