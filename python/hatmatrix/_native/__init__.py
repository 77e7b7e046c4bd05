"""The C++ core, in the fastest build that this CPU can run.

Each binding file is a submodule here, with a stub of the same name. Use it as
``from hatmatrix._native import triangle``.
"""

import importlib
import importlib.util
import os
import sys
from types import ModuleType

from hatmatrix._native._probe import instruction_sets


def _module_name(isa: str) -> str:
    return f"{__name__}._hatmatrix_{isa}"


def available() -> list[str]:
    """The instruction sets that were built and that this CPU has, fastest first."""
    return [isa for isa in instruction_sets() if importlib.util.find_spec(_module_name(isa))]


def _choose() -> str:
    usable = available()
    if not usable:
        raise ImportError("hatmatrix was built for no instruction set that this CPU has")
    chosen = os.environ.get("HATMATRIX_ISA") or usable[0]
    if chosen not in usable:
        raise ImportError(f"HATMATRIX_ISA={chosen} cannot run here; use one of {', '.join(usable)}")
    return chosen


ISA = _choose()

for _name, _topic in vars(importlib.import_module(_module_name(ISA))).items():
    if isinstance(_topic, ModuleType):
        globals()[_name] = sys.modules[f"{__name__}.{_name}"] = _topic
