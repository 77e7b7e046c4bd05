"""Reads the axis of a spectrum from the labels of its columns."""

import re
from collections.abc import Iterable

import numpy as np

from hatmatrix.arrays import Floats

# One number, with only a name or a unit around it: 900, nm900, NIR.900.nm, `4000.5 cm-1`.
_LABEL = re.compile(r"([A-Za-z_. ]*)(\d{1,9}(?:\.\d+)?)([A-Za-zµμ_. ]*|[_. ]*cm(?:\^?-1|⁻¹))")


def wavelengths(labels: Iterable[object]) -> tuple[Floats, str] | None:
    """The number in each label, and what to call it; None unless the labels differ only in that.

    Numbers that count from 0 or 1 are called "column".
    """
    matches = [_LABEL.fullmatch(str(label).strip("`")) for label in labels]
    parts = [match.groups() for match in matches if match]
    around = {(before, after) for before, _, after in parts}
    values = np.array([float(number) for _, number, _ in parts])
    if len(around) != 1 or len(np.unique(values)) != len(matches):
        return None
    words = re.findall("[a-zµμ]+", " ".join(around.pop()).lower())
    if "cm" in words:
        return values, "wavenumber (1/cm)"
    for unit in ("nm", "µm", "μm", "um"):
        if unit in words:
            return values, f"wavelength ({unit})"
    counted = values.min() <= 1 and not (values % 1).any()
    if counted:
        return values, "column"
    return values, "wavelength" if words in ([], ["x"]) else " ".join(words)
