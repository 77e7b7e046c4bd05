"""Libraries that come only with one of the package's extras."""

import importlib.util


def require(module: str, extra: str) -> None:
    """Name the extra to install if `module` is missing."""
    if importlib.util.find_spec(module) is None:
        raise ImportError(
            f"this needs {module}, which comes with hatmatrix's `{extra}` extra: "
            f'in the checkout, run pip install ".[{extra}]"'
        )
