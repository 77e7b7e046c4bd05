"""The powers that Box-Cox and Box-Tidwell choose, and how a formula spells them."""

from dataclasses import dataclass

import numpy as np

from hatmatrix.arrays import Floats


@dataclass(frozen=True)
class ShiftedPower:
    """((x + shift) / scale) ** power, or the logarithm where the power is 0."""

    shift: float
    scale: float
    power: float

    def __call__(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            base = np.where(x + self.shift > 0, (x + self.shift) / self.scale, np.nan)
            return np.asarray(base**self.power if self.power else np.log(base))

    def code(self, x: str) -> str:
        """The term that computes this from the code `x`, to the last digit."""
        base = self._base(x)
        return f"I({base} ** {float(self.power)!r})" if self.power else f"log({base})"

    def box_cox_code(self, y: str) -> str:
        """As `code`, for (this - 1) / power."""
        return f"box_cox({self._base(y)}, {float(self.power)!r})"

    def _base(self, x: str) -> str:
        shifted = f"({x} + {float(self.shift)!r})" if self.shift else x
        return shifted if self.scale == 1 else f"({shifted} / {float(self.scale)!r})"
