"""Preprocessing, classes, scaled responses and wrong reference values."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import savgol_filter

import hatmatrix as hm
from hatmatrix.cli import main

TECATOR = hm.datasets.load("tecator")
MEAT = TECATOR.drop(columns=["moisture", "protein"])
X, Y = MEAT.to_numpy()[:, 1::4], MEAT.fat.to_numpy()
SLOPE = hm.savgol(7, 2, derivative=1)
MODELS = [(hm.pls, {"components": 4}), (hm.pcr, {"components": 4}), (hm.ridge, {"penalty": 0.5})]


def by_hand(steps, training, new):
    for step in steps:
        both = np.vstack([training, new])
        if step == "snv":
            both = (both - both.mean(1, keepdims=True)) / both.std(1, ddof=1, keepdims=True)
        elif step == "msc":
            slope, level = np.polyfit(training.mean(axis=0), both.T, 1)
            both = (both - level[:, None]) / slope[:, None]
        else:
            both = savgol_filter(both, 7, 2, deriv=1)
        training, new = np.split(both, [len(training)])
    return training, new


@pytest.mark.parametrize("rows", [20, 100])
@pytest.mark.parametrize("steps", [["snv", SLOPE], [SLOPE, "msc"], ["msc", SLOPE, "msc"]], ids=str)
@pytest.mark.parametrize(("model", "options"), MODELS)
def test_new_spectra_are_preprocessed_as_those_used(model, options, steps, rows, tmp_path):
    used, new = by_hand(steps, X[:rows], X[200:])
    fit = model(X[:rows], Y[:rows], preprocess=steps, **options)
    plain = model(used, Y[:rows], **options)
    fit.save(tmp_path / "model.json")
    assert_allclose(fit.coef, plain.coef, 1e-6)
    assert_allclose(fit.predict(), plain.fitted, 1e-7)
    for copy in (fit, hm.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert_allclose(copy.predict(X[200:]), plain.predict(new), 1e-7)
        assert_allclose(copy.predict(X[200:], interval="prediction").estimate, plain.predict(new))
        assert "refer to the preprocessed columns" in " ".join(str(copy).split())
        if model is not hm.ridge:
            assert_allclose(copy.transform(X[200:]), plain.transform(new), 1e-6)
            assert_allclose(copy.outliers(X[200:]).q, plain.outliers(new).q, 1e-6)


@pytest.mark.parametrize("rows", [98, 215])
@pytest.mark.parametrize(
    ("steps", "rank"), [("snv", 99), ("msc", 98), (hm.savgol(15, 2, derivative=2), 86)], ids=str
)
def test_rounding_error_is_no_component(steps, rank, rows):
    fit = hm.pcr("fat ~ .", MEAT.drop_duplicates()[:rows], preprocess=steps, components=2)
    assert len(fit.spectrum) == min(rank, rows - 1)


def test_msc_is_that_of_r():
    stored = json.loads((Path(__file__).parents[1] / "reference" / "msc.json").read_text())
    fit = hm.pls("fat ~ .", MEAT[:170], preprocess="msc", components=6, scale=False)
    assert_allclose(fit.predict(MEAT[170:]), stored["predicted"], 1e-8)


@pytest.mark.parametrize("rows", [18, 40])
@pytest.mark.parametrize(("model", "options"), MODELS)
def test_msc_learns_its_reference_inside_each_fold(model, options, rows):
    x, y, groups, errors = X[:rows], Y[:rows], np.arange(rows) % 4, []
    for held in (groups == group for group in range(4)):
        used, new = by_hand(["msc"], x[~held], x[held])
        errors.extend(model(used, y[~held], **options).predict(new) - y[held])
    fit = model(x, y, preprocess="msc", groups=groups, **options)
    own = fit.loo if model is hm.ridge else fit.cv.mse[4]
    assert_allclose(own, np.mean(np.square(errors)), 1e-8)


@pytest.mark.parametrize("steps", [["snv"], ["msc", SLOPE]], ids=str)
@pytest.mark.parametrize("model", [hm.pls, hm.pcr, hm.ridge])
@pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")
def test_cross_validate_repeats_the_preprocessing_and_the_choice(model, steps):
    x, y, folds, expected = X[:60, :12], Y[:60], np.arange(60) % 3, np.empty(60)
    for held in (folds == fold for fold in range(3)):
        expected[held] = model(x[~held], y[~held], preprocess=steps).predict(x[held])
    found = hm.cross_validate(model(x, y, preprocess=steps), folds=folds)
    assert_allclose(found.predictions, expected, 1e-5)


def test_cross_validate_predicts_classes():
    kind, folds = np.where(Y > 20, "fatty", "lean"), np.arange(len(Y)) % 3
    fit = hm.pls(X, kind, preprocess="msc", components=3, folds=folds)
    assert_array_equal(hm.confusion(hm.cross_validate(fit, folds=folds)), fit.confusion)


@pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")
def test_files_dask_and_the_command_agree_with_a_table(tmp_path, capsys):
    dask = pytest.importorskip("dask.dataframe")
    data, file, saved = MEAT.iloc[:60, ::5], tmp_path / "meat.csv", str(tmp_path / "model.json")
    data.to_csv(file, index=False)
    options = {"preprocess": ["msc", SLOPE], "folds": 3}
    expected = hm.pls("fat ~ .", data, **options).predict(data)
    for source in (file, dask.from_pandas(data, npartitions=3)):
        assert_allclose(hm.pls("fat ~ .", source, **options).predict(source), expected, 1e-7)
    flags = [
        "--model",
        "pls",
        "--folds",
        "3",
        "--preprocess",
        "msc",
        "--preprocess",
        "savgol:7:2:1",
        "--save",
    ]
    assert not main(["fit", str(file), "fat ~ .", *flags, saved])
    capsys.readouterr()
    assert not main(["predict", saved, str(file), "--format", "csv"])
    assert_allclose(np.array(capsys.readouterr().out.split()[1:], float), expected, 1e-7)


def test_incomplete_new_spectra_get_nan():
    fit, new = hm.pls(X, Y, preprocess=["msc", SLOPE], components=2), X[:2].copy()
    new[0, 3] = np.nan
    assert_allclose(fit.predict(new), [np.nan, fit.fitted[1]])
    assert np.isnan(fit.predict(new[:1])).all()


@pytest.mark.parametrize("steps", ["snv", "msc", [SLOPE, "snv"]], ids=str)
@pytest.mark.parametrize("value", [0, 0.1])
def test_a_flat_spectrum_is_refused(steps, value):
    x = np.vstack([X[:30], np.full(X.shape[1], value)])
    with pytest.raises(hm.DataError, match=f"begins {value}, .* is flat.*leave out row 30$"):
        hm.pls(x, Y[:31], preprocess=steps)


@pytest.mark.parametrize("steps", ["snv", "msc", [SLOPE, "snv"], ["msc", SLOPE, "snv"]], ids=str)
@pytest.mark.parametrize("model", [hm.pls, hm.ridge])
def test_a_new_flat_spectrum_counts_as_incomplete(model, steps):
    fit, flat, blank = model(X, Y, preprocess=steps), X[:6].copy(), X[:6].copy()
    flat[[1, 2, 4]], blank[[1, 2, 4]] = [[np.nan], [0], [0.1]], np.nan
    expected = np.where(np.isnan(blank[:, 0]), np.nan, fit.fitted[:6])
    assert_allclose(fit.predict(flat), expected)
    assert np.isnan(fit.predict(flat[4:5])).all()
    assert_allclose(*(fit.predict(new, interval="prediction") for new in (flat, blank)))
    if model is hm.pls:
        assert_allclose(*(fit.outliers(new, Y[:6]).astype(float) for new in (flat, blank)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: hm.pcr("fat ~ .", MEAT.iloc[:, :9].assign(g=Y > 9), preprocess="snv"),
            "leave out g",
        ),
        (lambda: hm.ridge("fat ~ . + C(a1 > 3)", MEAT, preprocess="snv"), "a factor"),
        (lambda: hm.pls(X, Y, preprocess=hm.savgol(27, 2)), "27 columns, but it has 25"),
        (lambda: hm.pls(X, Y, preprocess="savgol"), "preprocess= takes"),
        (lambda: hm.savgol(4, 2), "odd"),
        (lambda: hm.savgol(5, 5), "below its window"),
        (lambda: hm.savgol(5, 1, derivative=2), "always 0"),
        (lambda: hm.pls(X, ["n.d.", *map(str, Y[1:].round())]), "also the text 'n.d.'"),
        (lambda: hm.pls(X, ["a"] * len(X)), "one|only"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_classes_are_those_of_the_largest_indicator(tmp_path, capsys):
    grade = pd.cut(Y, [0, 10, 25, 100], labels=["lean", "medium", "fat"])
    data = pd.DataFrame(X).add_prefix("a").assign(grade=grade)
    folds, indicators = np.arange(len(X)) % 5, np.eye(3)[grade.codes]
    fit = hm.pls("grade ~ .", data, preprocess="snv", folds=folds)
    plain = hm.pls(X, indicators, preprocess="snv", folds=folds)
    assert (fit.classes, fit.components) == (("lean", "medium", "fat"), plain.components)
    assert_allclose(fit.predict(data, kind="scores"), plain.predict(X), atol=1e-7)
    assert_array_equal(fit.predict(data), np.array(fit.classes)[plain.predict(X).argmax(axis=1)])
    assert fit.predict(data[:1].assign(a0=np.nan)).tolist() == [None]
    assert_allclose(fit.outliers(data).y_distance, fit.outliers().y_distance)
    counts = np.zeros((3, 3))
    for held in (folds == fold for fold in range(5)):
        part = hm.pls(X[~held], indicators[~held], preprocess="snv", components=fit.components)
        np.add.at(counts, (grade.codes[held], part.predict(X[held]).argmax(axis=1)), 1)
    assert_array_equal(fit.confusion, counts)
    fit.save(saved := str(tmp_path / "model.json"))
    assert str(hm.load(saved)) == str(fit)
    data.to_csv(file := str(tmp_path / "new.csv"), index=False)
    assert not main(["predict", saved, file])
    assert capsys.readouterr().out.split() == ["class", *fit.predict(data)]


@pytest.mark.parametrize("method", ["nipals", "svd"])
def test_scaled_responses_count_alike_whatever_their_units(method):
    y = TECATOR[["moisture", "fat", "protein"]].to_numpy() * [1, 1e-3, 1e4]
    spread = y.std(axis=0, ddof=1)
    fit = hm.pls(X, y, scale_responses=True, method=method)
    plain = hm.pls(X, y / spread, components=fit.components, method=method)
    assert_allclose(fit.predict(X), plain.predict(X) * spread, 1e-7)
    assert_allclose(fit.rss, plain.rss * spread**2, 1e-6)
    for name in ("vip", "explained", "y_scores", "eigenvalues"):
        assert_allclose(getattr(fit, name), getattr(plain, name), 1e-5, 1e-7)
    assert_allclose(fit.cv, hm.pls(X, y / spread, scale_responses=True, method=method).cv, 1e-6)


@pytest.mark.parametrize("level", [0.95, 0.999])
def test_a_wrong_reference_value_is_caught(level):
    data = hm.datasets.load("gasoline")
    wrong = data.assign(octane=data.octane + 3 * (data.index == 20))
    far = hm.pls("octane ~ .", wrong, components=4).outliers(level=level)
    assert far.y_outlier[20]
    assert not far.outlier[20]
    fit = hm.pls("octane ~ .", data[25:], components=4)
    assert fit.outliers(wrong[19:22], level=level).y_outlier[20]
    assert fit.outliers(wrong.iloc[20], level=level).y_outlier.all()
    spectra = wrong.drop(columns="octane")
    assert fit.outliers(spectra, wrong.octane).equals(fit.outliers(wrong))
    assert "y_outlier" not in fit.outliers(spectra)
    assert not fit.outliers(wrong.assign(octane=np.nan)).y_outlier.any()


@pytest.mark.parametrize("model", [hm.pls, hm.pcr, hm.ridge])
def test_a_report_leads_with_the_error_and_spares_the_coefficients(model):
    lines = str(model("octane ~ .", hm.datasets.load("gasoline"))).splitlines()
    assert lines[2].startswith(("components", "penalty"))
    assert "cross-validated rmse 0.2" in lines[2]
    assert len(lines) < 60


def test_stray_and_misordered_columns_of_a_spectrum_are_named():
    meat = hm.datasets.load("tecator")
    with pytest.warns(hm.HatmatrixWarning, match="with them moisture, protein"):
        hm.pls("fat ~ .", meat, preprocess="snv", components=2)
    meat = meat.drop(columns=["moisture", "protein"])
    with pytest.warns(hm.HatmatrixWarning, match="run a1, a10, a100"):
        hm.pls("fat ~ .", meat[sorted(meat)], preprocess=hm.savgol(5, 2), components=2)


def test_noisy_scans_are_known_by_their_response_and_their_label_is_no_regressor():
    scans = hm.datasets.load("gasoline").iloc[np.arange(180) // 3, ::8].reset_index(drop=True)
    scans.iloc[:, 1:] += np.random.default_rng(0).normal(0, 3e-3, scans.iloc[:, 1:].shape)
    with pytest.warns(hm.HatmatrixWarning, match="groups="):
        hm.pls("octane ~ .", scans)
    fit = hm.pls("octane ~ .", scans.assign(sample=np.arange(180) // 3), components=3)
    with pytest.warns(hm.HatmatrixWarning, match="also a regressor"):
        hm.cross_validate(fit, groups="sample")


def test_a_class_that_a_training_fold_lacks_is_named():
    plants = hm.datasets.load("plantgrowth").assign(other=np.arange(30) % 7)
    fit = hm.pls("group ~ .", plants, components=1)
    with pytest.warns(hm.HatmatrixWarning, match="ctrl, trt1, trt2 are in one fold"):
        hm.cross_validate(fit, folds=np.arange(30) // 10)
