"""Linear models on a C++ core.

The public names are listed once, in ``__init__.pyi``, where type checkers and editors see them.
Each is imported on first use, so that ``import hatmatrix`` loads no heavy library.
"""

import lazy_loader

_import_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# A star import must work without the extra that plotting needs.
__all__ = [name for name in __all__ if name != "plot"]


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    return _import_name(name)
