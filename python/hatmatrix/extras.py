"""Libraries that come only with one of the package's extras."""

import importlib.util

# What pip calls them, where that is not the module's name.
_PACKAGES = {"sklearn": "scikit-learn", "distributed": '"dask[dataframe,distributed]"'}


def require(module: str, extra: str) -> None:
    """Name the extra to install if `module` is missing."""
    if importlib.util.find_spec(module) is None:
        raise ImportError(
            f"this needs {module}, which comes with hatmatrix's `{extra}` extra; to add it, run "
            f"pip install {_PACKAGES.get(module, module)}"
        )
