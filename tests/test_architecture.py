"""The layers import one way, and importing the package stays light."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import hatmatrix as hm

PACKAGE = Path(hm.__file__).parent
LAYERS = [
    {
        "errors",
        "arrays",
        "extras",
        "labels",
        "lazy",
        "printing",
        "machine",
        "threads",
        "progress",
        "_native",
    },
    {"algebra", "report"},
    {"sources"},
    {"formulas"},
    {"design", "inference", "linalg", "datasets"},
    {"models"},
    {"selection", "diagnostics", "experiments"},
    {"validation"},
    {"plot", "sklearn", "cli"},
    {"__init__", "__main__"},
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}
ONLY_IN = {
    "formulaic": {"formulas"},
    "narwhals": {"sources"},
    "pyarrow": {"sources", "cli"},
    "dask": {"sources"},
    "matplotlib": {"plot"},
    "sklearn": {"sklearn"},
}


def imports():
    for path in PACKAGE.rglob("*.py"):
        home = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((home, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((home, [*node.module.split("."), alias.name]) for alias in node.names)


def test_no_layer_imports_one_above_it():
    upward = {
        (home, parts[1])
        for home, parts in imports()
        if parts[0] == "hatmatrix" and parts[1:] and HEIGHT.get(parts[1], 0) > HEIGHT[home]
    }
    assert not upward


def test_each_heavy_library_is_known_only_where_it_belongs():
    assert not {(home, p[0]) for home, p in imports() if home not in ONLY_IN.get(p[0], {home})}


@pytest.mark.parametrize(
    "use", ["", "hm.linalg.lstsq([[1.0], [2.0]], [1, 2])", "hm.ols([[1], [2], [4]], [1, 2, 3]).rss"]
)
def test_heavy_libraries_load_only_when_needed(use):
    code = f"import sys, hatmatrix as hm\n{use}\nprint(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "formulaic", "scipy.stats", "matplotlib", "sklearn"} & set(loaded)
