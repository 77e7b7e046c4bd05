"""Every example in the manual, the README and the docstrings runs, and prints what it shows."""

import contextlib
import doctest
import importlib
import io
import pkgutil
import re
import shlex
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import hatmatrix as hm

TOP = Path(__file__).parents[1]
PAGES = [TOP / "README.md", *sorted((TOP / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\s*^```text\n(.*?)^```)?", re.M | re.S)
MODULES = [
    module.name
    for module in pkgutil.walk_packages(hm.__path__, "hatmatrix.")
    if "._" not in module.name
]


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", hm.HatmatrixWarning)
        yield
    plt.close("all")


def run(language, code, namespace):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if language == "python":
            exec(code, namespace)
        else:
            from hatmatrix.cli import main

            assert not main(shlex.split(code)[1:])
    return printed.getvalue()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    namespace = {"__name__": "__main__"}
    for language, code, shown in EXAMPLE.findall(page.read_text(encoding="utf-8")):
        if language == "python" or (shown and code.startswith("hatmatrix ")):
            printed = run(language, code, namespace)
            flags = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
            assert not shown or doctest.OutputChecker().check_output(shown, printed, flags), printed


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in MODULES
        if ">>>" in Path(importlib.util.find_spec(name).origin).read_text(encoding="utf-8")
    ],
)
def test_docstrings(name):
    names = {"hm": hm, "np": np, "pd": pd}
    flags = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    outcome = doctest.testmod(importlib.import_module(name), extraglobs=names, optionflags=flags)
    assert outcome.attempted
    assert not outcome.failed
