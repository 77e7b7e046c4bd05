from pathlib import Path

import pytest

import hatmatrix as hm


def test_every_file_is_listed_and_cited():
    files = {path.stem for path in Path(hm.datasets.__file__).parent.glob("*.csv")}
    assert files == set(hm.datasets.names())
    assert all(hm.datasets.load(name).attrs["citation"] for name in files)
    assert hm.datasets.citation("longley") == "Longley (1967)"


def test_labels_are_factors_and_row_names_are_the_index():
    assert hm.datasets.load("npk")["block"].dtype == "category"
    prestige = hm.datasets.load("prestige")
    assert prestige.loc["gov.administrators", "income"] == 12351
    assert prestige["type"].isna().sum() == 4


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(hm.DataError, match=r"'iris'.*uscrime"):
        hm.datasets.load("iris")
