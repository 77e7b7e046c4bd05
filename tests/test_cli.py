import contextlib
import io
import json
import os
import subprocess
import sys

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from hatmatrix.cli import main

CEMENT = hm.datasets.load("cement")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(arguments), *capsys.readouterr())


@pytest.mark.parametrize("name", ["cement", "my data.csv", "my data.parquet"])
def test_fit_reads_a_data_set_or_a_file(run, name):
    CEMENT.to_csv("my data.csv", sep=";", decimal=",", index=False)
    CEMENT.to_parquet("my data.parquet")
    status, out, _ = run("fit", name, "y ~ .", "--format", "csv", "--covariance", "HC1")
    assert status == 0
    assert_allclose(
        pd.read_csv(io.StringIO(out), index_col="term"),
        hm.ols("y ~ .", CEMENT, covariance="HC1").table(),
    )


def test_select_passes_its_options_on(run):
    flags = [
        "--criterion",
        "aic",
        "--n-best",
        "2",
        "--include",
        "x3",
        "--time-limit",
        "none",
        "--no-hierarchy",
    ]
    answer = json.loads(run("select", "cement", "y ~ .**2", "--format", "json", *flags)[1])
    table = hm.best_subsets(
        "y ~ .**2", CEMENT, criterion="aic", n_best=2, include="x3", hierarchy=False
    ).table()
    assert [tuple(row["terms"]) for row in answer["table"]] == table.terms.tolist()
    assert (answer["n"], answer["proven"]) == (13, True)


def test_anova_shows_how_each_variable_was_taken(run):
    out = run("anova", "toothgrowth", "len ~ supp * dose")[1]
    assert "Factors: supp (2 levels). Numeric: dose." in out
    out = run("anova", "oats", "Y ~ B*V + V*N", "--random", "B")[1]
    assert "1.485" in out
    assert max(map(len, out.splitlines())) <= 100


def test_anova_of_a_formula_with_a_bar(run):
    out = run("anova", "oats", "Y ~ V*N + (1 | B/V)", "--type", "3")[1]
    assert "1.485" in out
    assert "Satterthwaite" in out
    assert "leave out --random" in run("anova", "oats", "Y ~ V + (1 | B)", "--random", "V")[2]


def test_names_stay_text_in_a_spreadsheet(run):
    CEMENT.rename(columns={"x1": "=1+1"}).to_csv("data.csv", index=False)
    assert '\n"\'=1+1",' in run("fit", "data.csv", "y ~ .", "--format", "csv")[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fit", "absent.csv", "y ~ x"], "absent.csv"),
        (["fit", "cemetn", "y ~ x"], "the data sets are"),
        (["fit", "cement", "y ~ x9"], "x9"),
        (["fit", "cement", "y ~ ("], "("),
        (["fit", "cement", "y"], "formula"),
        (["select", "cement", "y ~ .", "--n-best", "0"], "--n-best 0"),
        (["select", "cement", "y ~ .", "--criterion", "best"], "criterion"),
        (["select", "cement", "y ~ .", "--include", "w"], "--include"),
        (["anova", "cement", "y ~ x1", "--random", "x1"], "C(x1)"),
        ([], "required"),
        (["fit", "cement", "y ~ .", "--penalty", "1"], "--model ols does not take --penalty"),
        (["fit", "cement", "y ~ .", "--model", "pls", "--firth"], "does not take --firth"),
        (["fit", "cement", "y ~ .", "--model", "ridge", "--level", ".9"], "--level"),
        (["fit", "cement", "y ~ .", "--model", "ridge", "--penalty", "x"], "--penalty 'x'"),
        (["fit", "cement", "y ~ .", "--model", "pcr", "--cluster", "x1"], "--cluster"),
        (["select", "cement", "y ~ w", "--save", "absent/model.json"], "cannot be written"),
        (["select", "cement", "y ~ w", "--save", "."], "name of a file"),
        (["predict", "absent.json", "cement"], "absent.json"),
    ],
)
def test_a_mistake_gives_one_line_and_a_status(run, arguments, cause):
    status, out, error = run(*arguments)
    assert status
    assert not out
    assert error.count("\n") == 1
    assert cause in error
    assert "unexpected" not in error or "formula" in error


def test_it_runs_as_a_program():
    out = subprocess.check_output(
        [sys.executable, "-m", "hatmatrix", "select", "uscrime", "y ~ ."], text=True
    )
    assert "Best by BIC: M + Ed + Po1 + U2 + Ineq + Prob" in out


def test_several_responses(run):
    answer = json.loads(run("fit", "mtcars", "mpg + hp ~ wt", "--format", "json")[1])
    assert list(answer["r2"]) == ["mpg", "hp"]
    assert [(row["response"], row["term"]) for row in answer["table"]][2] == ("hp", "Intercept")


def test_the_level_reaches_the_printed_intervals(run):
    out = run("fit", "cement", "y ~ x1", "--level", "0.5")[1]
    assert f"{hm.ols('y ~ x1', CEMENT).table(level=0.5).lower.iloc[0]:.4f}" in out
    assert "at 50%" in out
    assert "lower" in run("fit", "cement", "y + x2 ~ x1", "--level", "0.5")[1]


def test_too_many_threads_are_refused_by_name(run):
    status, _, error = run("fit", "cement", "y ~ x1", "--threads", "999999999999")
    assert status == 1
    assert "--threads 999999999999 is past the limit" in error


@pytest.mark.parametrize(
    ("model", "flags", "options"),
    [
        ("ridge", "--penalty 2.5 --no-scale", {"penalty": 2.5, "scale": False}),
        ("ridge", "--penalty generalised", {"penalty": "generalised"}),
        ("pcr", "--components 2", {"components": 2}),
        ("pls", "--components one-se --folds 4", {"components": "one-se", "folds": 4}),
        ("logit", "--event 0 --firth", {"event": 0, "firth": True}),
    ],
)
def test_each_model_in_each_format(run, model, flags, options):
    cars = hm.datasets.load("mtcars")
    fit = getattr(hm, model)("am ~ wt + hp + qsec", cars, **options)
    command = ["fit", "mtcars", "am ~ wt + hp + qsec", "--model", model, *flags.split()]
    assert run(*command, "--save", "model.json")[1] == f"{fit}\n"
    out = run(*command, "--format", "csv")[1]
    assert_allclose(pd.read_csv(io.StringIO(out), index_col="term"), fit.table())
    answer = json.loads(run(*command, "--format", "json")[1])
    assert [row["estimate"] for row in answer["table"]] == fit.coef.tolist()
    out = run("predict", "model.json", "mtcars", "--format", "csv")[1]
    assert_allclose(pd.read_csv(io.StringIO(out)).estimate, fit.predict(cars))


def test_select_saves_its_best_model(run):
    assert run("select", "cement", "y ~ .", "--criterion", "aic", "--save", "model.json")[0] == 0
    assert repr(hm.load("model.json")) == repr(hm.best_subsets("y ~ .", CEMENT).best("aic"))
    assert run("select", "cement", "y ~ .", "--size", "1", "--save", "model.json")[0] == 0
    assert hm.load("model.json").terms == ("x4",)


@pytest.mark.parametrize("make_link", [os.link, os.symlink])
def test_saving_never_overwrites_the_data(run, tmp_path, make_link):
    CEMENT.to_csv("data.csv", index=False)
    with contextlib.suppress(OSError):
        make_link("data.csv", "link.json")
    if sys.platform == "win32" and not os.path.lexists("link.json"):
        pytest.skip("Windows makes symbolic links only with a privilege, and Wine makes none")
    (tmp_path / "parts").mkdir()
    CEMENT.to_parquet("parts/0.parquet")
    for data, path in [
        ("*.csv", "./data.csv"),
        ("data.csv", "link.json"),
        ("parts", "parts/0.parquet"),
    ]:
        status, _, error = run("fit", data, "y ~ .", "--save", path)
        assert (status, "over the data" in error) == (2, True)
    assert pd.read_csv("data.csv").equals(pd.read_parquet("parts"))


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("birthwt", "low ~ age + lwt + race + smoke + ht", {"model": "logit", "event": "0"}),
        ("cbpp", "incidence + I(size - incidence) ~ herd + period", {"model": "logit"}),
        ("cbpp", "incidence ~ herd + period", {"model": "logit", "trials": "size"}),
        ("warpbreaks", "breaks ~ wool * tension", {"model": "poisson"}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*eparation")
def test_select_searches_logit_and_poisson_models(run, name, formula, options):
    found = hm.best_subsets(formula, hm.datasets.load(name), **options)
    command = "select", name, formula, *(f"--{key}={value}" for key, value in options.items())
    assert run(*command, "--save", "best.json")[:2] == (0, f"{found}\n")
    assert_allclose(hm.load("best.json").coef, found.best().coef)
    printed = pd.read_csv(io.StringIO(run(*command, "--format", "csv")[1]))
    assert_allclose(printed.deviance, found.table().deviance)
    document = json.loads(run(*command, "--format", "json")[1])
    assert [row["separated"] for row in document["table"]] == found.table().separated.tolist()
    assert document.get("event") == found.event


def test_a_search_does_not_wait_for_scipy_to_load():
    code = "import sys; from hatmatrix.cli import main; main(); print(*sys.modules)"
    command = [sys.executable, "-c", code, "select", "cement", "y ~ ."]
    assert "scipy" not in subprocess.check_output(command, text=True).split()


def test_the_version_is_shown(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"hatmatrix {hm.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "cement", "y ~ .", "--decimal", ","], "--decimal is for CSV files"),
        (["fit", "cement", "y ~ .", "--preprocess", "savgol:5"], "the like of savgol:15:2:1"),
        (["fit", "cement", "y ~ .", "--preprocess", "savgol:3:5"], "order"),
        (["select", "cement", "y + x1 ~ .", "--save", "m.json"], "give one response"),
        (["select", "cement", "y ~ .", "--size", "2"], "--max-size"),
    ],
)
def test_a_flag_that_cannot_be_obeyed_is_not_ignored(run, arguments, message):
    status, out, error = run(*arguments)
    assert (status, out) == (2, "")
    assert message in error


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [(KeyboardInterrupt, 130, "interrupted"), (MemoryError, 1, "out of memory")],
)
def test_a_fit_that_is_cut_short_ends_in_one_line(run, monkeypatch, failure, status, message):
    def fail(*arguments):
        raise failure

    monkeypatch.setattr(hm, "ols", fail)
    found, out, error = run("fit", "cement", "y ~ .")
    assert (found, out, error.count("\n")) == (status, "", 1)
    assert message in error
