"""New rows, sheets and kept columns, in text files and in the formats read beside them."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from hatmatrix.sources.opening import open_file

D = pd.DataFrame({"y": [1, 3, 2, 5, 4, 7], "x": range(1, 7), "g": [1, 1, 2, 2, 3, 3]})


@pytest.fixture(params=["dta", "sav"])
def save(request, tmp_path):
    def save(name, data, labels):
        path = tmp_path / f"{name}.{request.param}"
        if request.param == "dta":
            data.to_stata(path, write_index=False, value_labels={"g": labels})
        else:
            pyreadstat.write_sav(data, str(path), variable_value_labels={"g": labels})
        return path

    return save


@pytest.mark.parametrize("names", ["234", ["lo", "mid", "hi"]])
def test_a_stray_code_changes_no_other_row(save, names):
    labels = dict(enumerate(names, 1))
    fit = hm.ols("y ~ g", save("d", D, labels))
    new = save("new", pd.DataFrame({"g": [2, 3, 9]}), labels)
    assert_allclose(fit.predict(new, unseen="nan"), [3.5, 5.5, np.nan])


def test_a_scale_stays_numbers_in_rows_that_hold_only_its_labelled_ends(save):
    labels = {1: "lo", 3: "hi"}
    fit = hm.ols("y ~ g", save("d", D, labels))
    new = save("new", pd.DataFrame({"g": [1, 3]}), labels)
    assert_allclose(fit.predict(new), [11 / 3 - 1.75, 11 / 3 + 1.75])


def test_kept_periods_come_as_text(tmp_path):
    periods = pd.PeriodIndex(["2020-01", None, "2020-03"], freq="M")
    pd.DataFrame({"x": [1, 2, 3], "p": periods}).to_parquet(path := tmp_path / "a.parquet")
    [(_, kept)] = open_file(path, mentioned=["x", "p"], threads=1).batches_with(["x"], ["p"])
    assert kept["p"].to_pylist() == ["2020-01", None, "2020-03"]


def test_a_small_sum_beside_an_ordinary_id_is_a_row(tmp_path):
    (path := tmp_path / "new.csv").write_text("id,x\na,1\nb,2\nc,3\nd,6\n")
    assert_allclose(hm.ols("y ~ x", D).predict(path), (1 / 15 + 36 / 35 * np.array([1, 2, 3, 6])))


def test_the_sheet_with_the_names_is_read(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "d.xlsx") as book:
        pd.DataFrame({"name": ["y", "x"]}).to_excel(book, sheet_name="Notes", index=False)
        D.to_excel(book, sheet_name="Data", index=False)
    assert_allclose(hm.ols("y ~ x", path).coef, [1 / 15, 36 / 35])
