"""Files as R, UCI, Excel, Stata and SPSS write them."""

import gc
import gzip
import importlib.util
import pickle
import tempfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from hatmatrix.sources.csv import records
from hatmatrix.sources.opening import open_file

D = pd.DataFrame({"y": [1, 3, 2, 5, 4, 7], "x": range(1, 7)})
ROWS = D.to_numpy().tolist()
DOSES = {1: "low", 2: "medium", 3: "high"}


@pytest.fixture
def write(tmp_path):
    def write(text, name="d.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def assert_is_d(data, formula="y ~ x"):
    assert_allclose(hm.ols(formula, data).coef, [1 / 15, 36 / 35])


def means(data, term="C(g)"):
    return hm.ols(f"y ~ 0 + {term}", data).coef.round(9).to_dict()


@pytest.mark.parametrize("separator", " ,;\t")
@pytest.mark.parametrize("quote", ['"', ""])
def test_write_table_has_no_name_for_its_row_names(write, separator, quote):
    rows = [f"{quote}{n}{quote},{y},{x}\n" for n, (y, x) in enumerate(ROWS, 1)]
    text = f"{quote}y{quote},{quote}x{quote}\n" + "".join(rows)
    assert_is_d(write(text.replace(",", separator)), "y ~ .")


@pytest.mark.parametrize("separator", [",", ";", "\t", "   "])
def test_a_file_without_a_header_needs_names(write, separator):
    path = write("".join(f"{y}{separator}{x}\n" for y, x in ROWS), "d.data")
    with pytest.raises(hm.DataError, match=r"line 1: .*row of numbers.*names="):
        hm.ols("y ~ .", path)
    with pytest.raises(hm.DataError, match="row of numbers"):
        hm.ols("`1` ~ .", path)
    assert_is_d(hm.csv_file(path, names=["y", "x"]), "y ~ .")
    assert_is_d(hm.csv_file(path, names="y,x"))
    with pytest.raises(hm.DataError, match="line 1: the row has 2 cells, but `names` has 3"):
        hm.ols("y ~ x", hm.csv_file(path, names="y,x,z"))


def test_wavelengths_can_be_a_header(write):
    fit = hm.ols("y ~ .", write("y,900,902\n1,0,0\n3,1,0\n4,0,1\n6,1,1\n5,2,0.1\n"))
    assert fit.predict(write("900,902\n0,0\n", "new.csv")) == pytest.approx(fit.coef.iloc[0])


def test_tabs_and_spaces_mixed(write):
    rows = "".join(f'{y}   {x}\t"ford torino {x}"\n' for y, x in ROWS)
    assert_is_d(write("y   x\tname\n" + rows), "y ~ . - name")
    assert_is_d(write("y x name\n" + rows), "y ~ . - name")
    assert_is_d(hm.csv_file(write(rows), names="y,x,name"), "y ~ . - name")


@pytest.mark.parametrize("notes", [["a" * 140_000, *"bcdef"], [*"abcde", "average"]], ids=len)
def test_unused_text_is_no_obstacle(write, notes):
    assert_is_d(write(D.assign(note=notes).to_csv(index=False)))


def test_the_copy_of_a_recoded_file_goes_with_the_fit(write, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    fit = hm.ols("y ~ x", hm.csv_file(write(D.to_csv()), encoding="cp1252"))
    pickled, residuals = pickle.dumps(fit), fit.residuals
    del fit
    gc.collect()
    assert not list(scratch.iterdir())
    assert_allclose(pickle.loads(pickled).residuals, residuals)


def test_suffixes_of_compression(tmp_path):
    (tmp_path / "a.csv.GZ").write_bytes(gzip.compress(D.to_csv().encode()))
    assert_is_d(tmp_path / "a.csv.GZ")
    D.to_parquet(tmp_path / "t.parquet.gzip", compression="gzip")
    assert_is_d(tmp_path / "t.parquet.gzip")


def test_workbook_with_a_title_and_totals(tmp_path):
    book = openpyxl.Workbook()
    rows = [[None, y, x, "secret, kept"] for y, x in ROWS]
    for row in [["Yield, y, by x"], [], [None, "y", "x", "note"], *rows]:
        book.active.append(row)
    book.save(path := tmp_path / "d.xlsx")
    assert_is_d(path)
    assert b"secret" not in pickle.dumps(hm.ols("y ~ x", path))
    book.active.append(["Total", 22, 21])
    book.save(path)
    with pytest.raises(hm.DataError, match=r"line 10: .*totals"):
        hm.ols("y ~ x", path)
    assert_is_d(hm.csv_file(path, skip_footer=1))


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels_make_factors_in_their_order(tmp_path, suffix):
    data = D.assign(g=[3, 3, 1, 1, 2, 2], town=["a", "a", "", "b", "b", "b"])
    labels, path = {"g": DOSES, "x": {1: "least", 6: "most"}}, tmp_path / f"d.{suffix}"
    if suffix == "dta":
        data.to_stata(path, write_index=False, value_labels=labels)
    else:
        pyreadstat.write_sav(data, str(path), variable_value_labels=labels)
    assert_is_d(path)
    assert list(means(path, "g").items()) == [("g[low]", 3.5), ("g[medium]", 5.5), ("g[high]", 2)]
    assert hm.ols("y ~ town", path, missing="drop").n == 5


@pytest.mark.parametrize(("name", "extra"), [("d.xlsx", "excel"), ("d.sav", "spss")])
def test_a_missing_extra_is_named(write, monkeypatch, name, extra):
    find = importlib.util.find_spec
    absent = ("openpyxl", "pyreadstat")
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n in absent else find(n))
    with pytest.raises(ImportError, match=f"`{extra}` extra"):
        hm.ols("y ~ x", write("", name))


def test_codes_stay_apart_across_files(write, tmp_path):
    write("y,g\n1,1.1\n3,1.1\n2,10\n", "1.csv")
    write("y,g\n5,1.10\n7,1.10\n4,10.0\n8,2\n", "2.csv")
    expected = {"C(g)[1.1]": 2, "C(g)[1.10]": 6, "C(g)[2]": 8, "C(g)[10]": 3}
    assert list(means(tmp_path / "*.csv").items()) == list(expected.items())


def test_periods_in_parquet_are_the_factor_that_they_are_in_pandas(tmp_path):
    data = D.assign(g=pd.period_range("2024-01", periods=3, freq="M").repeat(2))
    data.to_parquet(path := tmp_path / "a.parquet")
    assert_is_d(path)
    assert means(path, "g") == means(data, "g")
    assert_allclose(hm.ols("y ~ g", path).predict(data), [2, 2, 3.5, 3.5, 5.5, 5.5])


def test_padded_codes_are_predicted_from_numbers(write):
    fit = hm.ols("y ~ C(g)", write(D.assign(g=["0.50"] * 3 + ["02"] * 3).to_csv()))
    assert_allclose(fit.predict({"g": [0.5, 2]}), [2, 16 / 3])


def test_c_makes_labels_of_numbers_and_words(write):
    path = write(D.assign(g=["01", "01", "02", "02", "x", "x"]).to_csv())
    assert means(path) == {"C(g)[01]": 2, "C(g)[02]": 3.5, "C(g)[x]": 5.5}


@pytest.mark.parametrize(("fitted", "new"), [("1.1", "1.10"), ("1.10", "1.1")])
def test_a_code_is_not_predicted_as_its_twin(write, fitted, new):
    fit = hm.ols("y ~ C(g)", write(D.assign(g=[fitted] * 3 + ["2"] * 3).to_csv()))
    assert_allclose(fit.predict(write(f"g\n{fitted}\n2\n", "new.csv")), [2, 16 / 3])
    with pytest.raises(hm.DataError, match=new):
        fit.predict(write(f"g\n{new}\n2\n", "new.csv"))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_kept_columns_come_as_written(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(records, "BLOCK_BYTES", 256)
    ids = ["007", "NA", "", " a, b ", str(10**25)] * 40
    codes = ["1"] * 199 + ["01"]
    path, table = tmp_path / f"a.{suffix}", pa.table({"id": ids, "x": range(200), "g": codes})
    if suffix == "csv":
        table.to_pandas().to_csv(path, index=False)
    else:
        pq.write_table(table, path)
    source = open_file(path, mentioned=["x", "id"], threads=2)
    source.expect_labels(["g"])
    batches = list(source.batches_with(["x", "g"], ["id"]))
    assert [x for batch, _ in batches for x in batch.columns["x"].values] == list(range(200))
    assert pa.concat_arrays([kept["id"] for _, kept in batches]) == pa.array(ids)


@pytest.mark.parametrize(
    ("written", "unit"),
    [("{}.5", 1), ('"{}.5"', 1), ('"{},5"', 1), ('"{},000.5"', 1000), ("{}.000.000", 10**6)],
)
def test_numbers_beside_quoted_labels_that_end_in_a_digit(write, written, unit):
    rows = [f'"g{x % 2}",{written.format(y)},{x}\n' for y, x in ROWS]
    fit = hm.ols("y ~ x", write("g,y,x\n" + "".join(rows)))
    assert_allclose(fit.coef["x"], unit * 36 / 35)


def test_a_stray_word_among_truth_values_names_its_line(write):
    rows = ["1,true", "2,false"] * 1500 + ["3,maybe"]
    with pytest.raises(hm.DataError, match=r"line 3002, column b: 'maybe' is not true or false"):
        hm.ols("y ~ b", write("\n".join(["y,b", *rows])))


def test_a_file_that_cannot_be_read_as_one_says_what_to_do(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    D.to_parquet(tmp_path / "part-0.parquet")
    with pytest.raises(hm.DataError, match="is a Delta table"):
        hm.ols("y ~ x", tmp_path)
    with pytest.raises(hm.DataError, match="list of files is empty"):
        hm.csv_file([])
