"""Satterthwaite's degrees of freedom, where a covariance rests on several estimated variances.

A form's estimated variance v is taken to be a multiple of a chi-square, whose df are then
2 v^2 / var(v). The delta method gives var(v) (Giesbrecht and Burns 1985). Several forms are
turned into uncorrelated ones, and their F gets the df that match its mean (Fai and Cornelius 1996).
"""

from dataclasses import dataclass

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.inference.robust_df import unit_rows


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    """How a covariance moves with the variances. Forms come times B, where BB' is a multiple of it.

    With each of some independent errors in the variances, of one standard deviation, the variance
    a'a of the form a moves by a'Da, for one D among the `sensitivities`.
    """

    bread: Floats  # B
    sensitivities: Floats

    def df_of_each(self, forms: Floats) -> Floats:
        """The df for the t test of each form. None may be zero."""
        directions, spread = unit_rows(forms), np.zeros(len(forms))
        for sensitivity in self.sensitivities:
            spread += np.einsum("ij,ij->i", directions @ sensitivity, directions) ** 2
        return 2 / spread

    def df_of_all(self, forms: Floats) -> float:
        """The denominator df for the F test of independent forms."""
        df = self.df_of_each(np.linalg.svd(forms, full_matrices=False).Vh)
        if df.min() <= 2:  # F has no mean to match
            return float(df.min())
        excess = np.sum(2 / (df - 2))
        return float(2 + 2 * len(df) / excess)
