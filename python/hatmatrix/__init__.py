"""Linear models on a C++ core."""

import importlib.util
from typing import Any

from hatmatrix.errors import DataError, FormulaError, HatmatrixWarning, NotEstimableError

__all__ = ["DataError", "FormulaError", "HatmatrixWarning", "NotEstimableError"]

# Names are imported on first use, so that `import hatmatrix` loads no heavy library.
_SUBMODULES = {
    "datasets": "datasets",
    "designs": "experiments.designs",
    "linalg": "linalg",
    "plot": "plot",
}
_NAMES = {
    "data": "csv_file",
    "models.linear": "ols LinearFit MultivariateFit",
    "models.ridge": "ridge",
    "models.pcr": "pcr",
    "models.latent_root": "latent_root",
    "models.pls": "pls",
    "models.logit": "logit",
    "models.box_cox": "box_cox",
    "models.box_tidwell": "box_tidwell",
    "models.comparison": "compare",
    "models.summary": "side_by_side",
    "inference.power": "power sample_size",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"hatmatrix.{_SUBMODULES[name]}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"hatmatrix.{_HOMES[name]}"), name)
    for home in ("selection", "diagnostics", "experiments"):
        if not name.startswith("_") and importlib.util.find_spec(f"hatmatrix.{home}"):
            package = importlib.import_module(f"hatmatrix.{home}")
            if name in getattr(package, "__all__", ()):
                return getattr(package, name)
    raise AttributeError(f"module 'hatmatrix' has no attribute {name!r}")
