"""Draws results with matplotlib. Each function takes ``ax=`` and returns the axes."""

import importlib
import pkgutil

from hatmatrix.extras import require

require("matplotlib", "plot")

for _info in pkgutil.iter_modules(__path__):
    _module = importlib.import_module(f"{__name__}.{_info.name}")
    globals().update({name: getattr(_module, name) for name in getattr(_module, "__all__", ())})
