"""The law of a response."""

from dataclasses import dataclass

from hatmatrix.arrays import Floats


@dataclass(frozen=True)
class Family:
    name: str

    def mean(self, predictor: Floats) -> Floats:
        """The expected response at these values of the linear predictor."""
        if self.name == "gaussian":
            return predictor
        from scipy.special import expit

        return expit(predictor)


GAUSSIAN = Family("gaussian")
LOGIT = Family("logit")
