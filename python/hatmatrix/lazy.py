"""pandas and SciPy, imported on first use, so that a fit to arrays loads neither."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["pd", "scipy_linalg", "special"]


class _OnFirstUse:
    # importlib's LazyLoader would enter the module in sys.modules, where other code looks to see
    # whether an input can be of its types.
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> object:
        value = getattr(importlib.import_module(self._module), name)
        setattr(self, name, value)
        return value

    def __reduce__(self) -> tuple[object, ...]:
        return importlib.import_module, (self._module,)


if TYPE_CHECKING:
    import pandas as pd
    import scipy.linalg as scipy_linalg
    from scipy import special
else:
    pd, scipy_linalg, special = map(_OnFirstUse, ("pandas", "scipy.linalg", "scipy.special"))
