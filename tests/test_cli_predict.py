import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from hatmatrix.cli import main

DATA = pd.DataFrame(
    {
        "x": [1.0, 2, 3, 4, 5, 6, 7, 8],
        "g": ["1", "b"] * 4,
        "y": [2.0, 5, 3, 8, 6, 9, 9, 14],
        "z": [1.0, 0, 2, 2, 5, 3, 7, 6],
    }
)
FIT = hm.ols("y ~ x + g", DATA)


@pytest.fixture
def predict(capsys, tmp_path, monkeypatch):
    """The status, output and errors of predicting from a model, for a file of this text."""
    monkeypatch.chdir(tmp_path)

    def run(text, flags="", model=FIT, output="csv"):
        model.save("model.json")
        Path("new.csv").write_text(text, encoding="utf-8", newline="")
        status = main(["predict", "model.json", "new.csv", "--format", output, *flags.split()])
        return status, *capsys.readouterr()

    return run


def read(out):
    return pd.read_csv(io.StringIO(out), dtype=str).astype(float)  # which loses no digit


@pytest.mark.parametrize("fit", [hm.ols, hm.box_cox])
def test_intervals_are_those_of_the_fit_to_the_last_digit(predict, fit):
    model, text = fit("y ~ x + g", DATA, weights="x"), DATA.to_csv(index=False)
    expected = model.predict(DATA, interval="prediction", level=0.9, weights="x")
    flags = "--interval prediction --level 0.9 --weights x"
    assert read(predict(text, flags, model)[1]).equals(expected)
    answer = json.loads(predict(text, flags, model, "json")[1])
    assert answer["table"] == expected.to_dict("records")
    assert_allclose(
        np.loadtxt(predict(text, flags, model, "text")[1].splitlines()[1:]), expected, 1e-5
    )


def test_a_row_without_a_prediction_keeps_its_place(predict):
    text = "x,g\n1,b\n,b\n2,new\n3,1\n"
    status, out, error = predict(text)
    assert (status, out, "--unseen" in error) == (1, "", True)
    _, out, error = predict(text, "--unseen nan")
    assert read(out).estimate.isna().tolist() == [False, True, True, False]
    assert "2 of 4 rows" in error
    answer = json.loads(predict(text, "--unseen nan", output="json")[1])
    assert answer["table"][1] == {"estimate": None}
    assert "2 of 4 rows" in answer["warnings"][-1]


def test_identifiers_are_copied_as_written_and_formulas_stay_text(predict):
    harmless = [
        "007",
        "1.10",
        "NA",
        "",
        "-5",
        "12345678901234567890",
        'a,"b"\nc',
        "2024-01-02",
        "é",
    ]
    formulas = ["=1+1", "@SUM(A1)", " +A1", "-1+1"]
    text = pd.DataFrame({"=id": harmless + formulas, "x": 1, "g": "b"}).to_csv(index=False)
    table = pd.read_csv(io.StringIO(predict(text, "--keep =id x")[1]), dtype=str, na_filter=False)
    assert table.columns.tolist() == ["'=id", "x", "estimate"]
    assert table["'=id"].tolist() == harmless + [f"'{cell}" for cell in formulas]
    answer = json.loads(predict(text, "--keep =id", output="json")[1])
    assert [row["=id"] for row in answer["table"]] == harmless + formulas


def test_several_responses_share_a_row(predict):
    model = hm.ols("y + z ~ x", DATA)
    table = read(predict(DATA.to_csv(index=False), "--interval mean", model)[1])
    assert table.shape == (8, 8)
    assert_allclose(table.z_lower, model["z"].predict(DATA, interval="mean").lower)
    assert_allclose(read(predict(DATA.to_csv(index=False), "", model)[1]), model.predict(DATA))


def test_the_options_of_a_csv_file(predict):
    out = predict("1,5;1\n2,5;1\n", "--names x,g --delimiter ; --decimal ,")[1]
    assert_allclose(read(out).estimate, FIT.predict({"x": [1.5, 2.5], "g": ["1", "1"]}))


def test_no_rows_and_no_regressors(predict):
    assert predict("x,g\n", "--keep g")[:2] == (0, "g,estimate\n")
    assert json.loads(predict("x,g\n", output="json")[1])["table"] == []
    assert_allclose(read(predict("a\n1\n2\n", model=hm.ols("y ~ 1", DATA))[1]).estimate, [7, 7])


def test_an_offset_that_was_an_array_comes_from_a_column(predict):
    model = hm.ols("y ~ x", DATA, offset=DATA.z.to_numpy())
    assert_allclose(
        read(predict(DATA.to_csv(index=False), "--offset z", model)[1]).estimate, model.fitted
    )


def test_parquet_identifiers_keep_their_digits(predict, capsys):
    FIT.save("model.json")
    DATA.assign(id=2**62 + np.arange(8), g=DATA.g.astype("category")).to_parquet("new.parquet")
    assert (
        main(["predict", "model.json", "new.parquet", "--keep", "id", "g", "--format", "json"]) == 0
    )
    row = json.loads(capsys.readouterr().out)["table"][1]
    assert (row["id"], row["g"]) == (2**62 + 1, "b")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--level 0.9", "--interval"),
        ("--kind mean", "is a logarithm"),
        ("--keep absent", "absent"),
        ("--keep estimate", "such a column"),
        ("--weights x", "--interval"),
    ],
)
def test_a_mistake_prints_no_row(predict, flags, cause):
    status, out, error = predict("x,g,estimate\n1,b,2\n", flags)
    assert (bool(status), out, error.count("\n")) == (True, "", 1)
    assert cause in error


def test_a_long_file_keeps_its_order_and_a_closed_pipe_ends_it_quietly(predict):
    x = np.arange(150_000)
    text = pd.DataFrame({"x": x, "g": "b", "padding": "-" * 100}).to_csv(index=False)
    table = read(predict(text, "--keep x")[1])
    assert table.x.tolist() == x.tolist()
    assert_allclose(table.estimate, FIT.predict(table.assign(g="b")))
    assert len(json.loads(predict(text, output="json")[1])["table"]) == len(x)
    command = [sys.executable, "-m", "hatmatrix", "predict", "model.json", "new.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_logit_of_events_and_failures_has_one_probability(predict):
    model = hm.logit("y + z ~ x", DATA)
    out = predict(DATA.to_csv(index=False), "--interval mean", model)[1]
    assert read(out).equals(model.predict(DATA, interval="mean"))


def test_a_model_of_a_logarithm_predicts_the_response_itself(tmp_path, capsys):
    cars = hm.datasets.load("mtcars")
    fit = hm.ols("log(mpg) ~ wt", cars)
    fit.save(path := tmp_path / "logged.json")
    assert not main(["predict", str(path), "mtcars", "--kind", "mean", "--format", "csv"])
    found = np.array(capsys.readouterr().out.split()[1:], float)
    np.testing.assert_allclose(found, np.exp(fit.fitted) * np.exp(fit.residuals).mean())
