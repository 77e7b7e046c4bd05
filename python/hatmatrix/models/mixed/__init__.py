"""Linear mixed models: y = X beta + Z b + error, where the effects b of some groups are random.

`groups` turns a formula's bars into the columns and codes that `reduction` takes in one pass, and
`optimum` finds the variances from that. `model` and `fit` are the result.
"""

from hatmatrix.models.mixed.fit import MixedFit, mixed
from hatmatrix.models.mixed.model import MixedModel

__all__ = ["MixedFit", "MixedModel", "mixed"]
