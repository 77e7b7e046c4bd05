import json
import os
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hatmatrix as hm
from hatmatrix.models import saved
from tests.support.kinds import FITS, answers, table

pytestmark = pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")
DATA, NEW = table(0, 90), table(1, 6)
TOP = Path(__file__).parents[2]
RELEASED = sorted((TOP / "tests" / "saved").glob("*.model.json"))


@cache
def fit_of(kind):
    return FITS[kind](DATA)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def leaves(value):
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from leaves(inner)
    else:
        yield value


def strict_json(path):
    return json.loads(path.read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize("kind", FITS)
def test_a_loaded_model_answers_exactly_as_its_fit(kind, path):
    fit = fit_of(kind)
    fit.save(path)
    model = hm.load(path)
    expected, found = answers(fit, NEW), answers(model, NEW)
    assert "predict" in expected
    for question in expected:
        assert_array_equal(found[question], expected[question], err_msg=question)
    assert (model.formula, model.terms) == (fit.formula, fit.terms)
    assert repr(model) == repr(fit)
    first = path.read_text()
    model.save(path)
    assert path.read_text() == first


@pytest.mark.parametrize("kind", FITS)
def test_a_file_holds_no_row_and_does_not_grow_with_the_rows(kind, path):
    sizes = []
    for rows in (150, 600):
        data = table(2, rows)
        FITS[kind](data).save(path)
        stored = list(leaves(strict_json(path)))
        sizes.append(len(stored))
        # A spline's outer knots are the least and the greatest value.
        inner = data.select_dtypes(float).apply(lambda column: np.sort(column)[1:-1])
        assert not set(stored) & set(inner.to_numpy().ravel())
    assert sizes[1] < 1.3 * sizes[0]


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: file.name)
def test_the_files_of_every_release_open_and_predict(file):
    new = pd.read_csv(file.with_name("new.csv"))
    expected = json.loads(file.with_name(file.name.replace("model", "answers")).read_text())
    found = answers(hm.load(file), new)
    for question, values in expected.items():
        assert_allclose(found[question], np.array(values, float), 1e-9, 1e-12, err_msg=question)


def test_every_kind_has_such_a_file():
    assert {json.loads(file.read_text())["kind"] for file in RELEASED} == set(saved.KINDS)


def test_every_key_of_those_files_is_documented():
    def keys(value):
        if isinstance(value, dict):
            yield from value
        if isinstance(value, dict | list):
            for inner in value.values() if isinstance(value, dict) else value:
                yield from keys(inner)

    page = (TOP / "docs" / "model-format.md").read_text("utf-8")
    documented = set(re.findall(r'[`"](\w+)[`"]', page))
    stored = {key for file in RELEASED for key in keys(json.loads(file.read_text()))}
    assert not stored - documented - set(DATA.columns)


def test_a_model_outlives_its_data_and_remembers_that_it_was_selected(tmp_path, path):
    DATA.to_csv(source := tmp_path / "data.csv")
    fit = hm.best_subsets("y ~ x + z + w", source).best()
    fit.save(path)
    source.unlink()
    model = hm.load(path)
    assert model.predict(NEW, interval="prediction").equals(fit.predict(NEW, interval="prediction"))
    assert "selected" in repr(model)
    assert tmp_path.name not in path.read_text()


def test_labels_that_are_not_text_come_back(path):
    x = DATA[["x", "z"]].set_axis([900, 902], axis=1)
    hm.ols(x, DATA.y).save(path)
    model = hm.load(path)
    assert model.coef.index.tolist() == ["Intercept", 900, 902]
    assert_array_equal(model.predict(x[[902, 900]]), model.predict(x))


@pytest.mark.parametrize("kind", ["ols", "ridge", "pls", "logit", "ols_responses"])
def test_what_needs_the_rows_says_so(kind):
    model = fit_of(kind).model
    for ask in (lambda: model.residuals, lambda: model.fitted, model.predict):
        with pytest.raises(hm.DataError, match="needs the rows"):
            ask()
    with pytest.raises(hm.DataError, match="needs the rows"):
        hm.influence(model)
    with pytest.raises(AttributeError, match="no attribute 'resid'"):
        _ = model.resid


@pytest.mark.parametrize(
    "kind", ["ols", "ols_responses", "ridge", "box_cox", "box_tidwell", "logit"]
)
def test_an_unseen_level_can_give_nan_for_its_row_alone(kind):
    fit, new = fit_of(kind), NEW.assign(g=["new", *NEW.g[1:]])
    with pytest.raises(hm.DataError, match="unseen"):
        fit.predict(new)
    found = fit.predict(new, unseen="nan")
    assert np.isnan(found[0]).all()
    assert_allclose(found[1:], fit.predict(NEW)[1:])


def test_a_save_that_fails_leaves_the_old_file_whole(path, monkeypatch):
    fit_of("ols").save(path)
    old = path.read_bytes()

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*model\.json"):
        fit_of("logit").save(path)
    assert path.read_bytes() == old
    assert list(path.parent.iterdir()) == [path]
    with pytest.raises(hm.DataError, match="not a file"):
        fit_of("ols").save(path.parent)


def test_a_save_does_not_write_over_data(tmp_path):
    DATA.to_csv(source := tmp_path / "data.csv")
    with pytest.raises(hm.DataError, match=r"write over.*data\.csv"):
        hm.ols("y ~ x", source).save(source)
    assert len(pd.read_csv(source)) == len(DATA)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[1, 2]", "not a saved model"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: text.replace('"n": 90', '"n": 91'), "checksum"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "format 2.*newer"),
    ],
)
def test_a_bad_file_is_refused_by_name(damage, cause, path):
    fit_of("ols").save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(hm.DataError, match=rf"model\.json.*{cause}"):
        hm.load(path)


def test_a_file_may_be_indented_anew(path):
    fit_of("ols").save(path)
    path.write_text(json.dumps(strict_json(path), indent=2, sort_keys=True), "utf-8-sig")
    assert_array_equal(hm.load(path).predict(NEW), fit_of("ols").predict(NEW))


@pytest.mark.parametrize("code", ["__import__('os').mkdir('ran')", "open('ran', 'w')"])
def test_loading_runs_no_code(code, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    hm.ols("y ~ exp(x)", DATA).save(path)
    document = json.loads(path.read_text().replace("exp(x)", code))
    document["sha256"] = saved._checksum(document["kind"], document["model"])
    path.write_text(json.dumps(document))
    with pytest.raises(hm.DataError, match=r"model\.json"):
        hm.load(path).predict(NEW)
    assert not Path("ran").exists()
