"""Linear models on a C++ core.

The public names are listed once, in ``__init__.pyi``, where type checkers and editors see them.
Each is imported on first use, so that ``import hatmatrix`` loads no heavy library.
"""

import os

with open(os.path.join(os.path.dirname(__file__), "__init__.pyi"), encoding="utf-8") as _stub:
    # Each line reads: from HOME import NAME as NAME
    _HOMES = {words[3]: words[1] for words in map(str.split, _stub) if words[:1] == ["from"]}

# A star import must work without the extra that plotting needs.
__all__ = sorted(_HOMES.keys() - {"plot"})


def __getattr__(name: str) -> object:
    import importlib

    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'hatmatrix' has no attribute {name!r}")
    home = importlib.import_module(_HOMES[name], __name__)
    value = vars(home).get(name) or importlib.import_module(f"{home.__name__}.{name}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted(_HOMES)
