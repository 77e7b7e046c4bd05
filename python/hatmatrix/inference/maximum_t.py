"""The distribution of the largest |t| among correlated estimates."""

import math
from collections.abc import Callable

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError
from hatmatrix.inference.distributions import f_p_value, t_p_value
from hatmatrix.lazy import special

REPLICATES = 16
DIRECTIONS = 2**13
BINS = 512
_NODES = 2000
LARGEST_COST = 500_000  # estimates times their rank: the work is this times all the directions


def check_cost(count: int, rank: int) -> None:
    if count * max(rank, 25) > LARGEST_COST:
        raise DataError(
            f"adjust='max-t' is too costly for {count:,} estimates of rank {rank:,} (the limit is "
            f"{LARGEST_COST:,} for their product, counting a rank under 25 as 25); "
            "use 'max-modulus', 'bonferroni' or 'scheffe'"
        )


class MaximumT:
    """P(max |T_j| > c), by integrating the radius exactly and the direction at random.

    With unit rows l_j of rank r, T_j = rho l_j'u, where u is uniform on the sphere and rho^2 / r is
    F(r, df). So the tail is the mean over u of P(F > c^2 / (r m^2)), with m = max |l_j'u|. One
    histogram of m then serves every c. The directions are a Sobol set, turned at random for each
    replicate, and the spread of the replicates gives the error.
    """

    def __init__(self, unit_rows: Floats, df: float, seed: int) -> None:
        from scipy.stats import qmc

        self.count, self.rank = unit_rows.shape
        self.df = df
        random = np.random.default_rng(seed)
        points = qmc.Sobol(self.rank, rng=random).random(DIRECTIONS)
        normal = special.ndtri(np.clip(points, 1e-12, 1))
        directions = (normal / np.linalg.norm(normal, axis=1, keepdims=True)).T.astype(np.float32)
        reach = np.zeros((REPLICATES, DIRECTIONS))
        for replicate in reach:
            turn = np.linalg.qr(random.standard_normal((self.rank, self.rank))).Q
            turned = (unit_rows @ turn).astype(np.float32)
            for start in range(0, self.count, 64):
                projections = turned[start : start + 64] @ directions
                np.maximum(
                    replicate, np.abs(projections, out=projections).max(axis=0), out=replicate
                )
        bins = np.minimum(reach * BINS, BINS - 1).astype(np.intp)
        counts = np.array([np.bincount(row, minlength=BINS) for row in bins])
        totals = counts.sum(axis=0)
        filled = totals > 0
        self.reach = np.bincount(bins.ravel(), reach.ravel(), BINS)[filled] / totals[filled]
        self.shares = counts[:, filled] / DIRECTIONS

    def tail_and_error(self, threshold: Floats) -> tuple[Floats, Floats]:
        """The tail probabilities, and three standard errors of each."""
        radial = f_p_value((threshold[:, None] / self.reach) ** 2 / self.rank, self.rank, self.df)
        replicates = radial @ self.shares.T
        tail = replicates.mean(axis=1)
        error = 3 * replicates.std(axis=1, ddof=1) / math.sqrt(REPLICATES)
        single = t_p_value(threshold, self.df)
        bound = np.minimum(self.count * single, 1)
        # Far out, few directions carry the tail and the mean runs low; the bound is nearly exact.
        return np.where(error >= 0.3 * tail, bound, np.clip(tail, single, bound)), error

    def tail(self, threshold: Floats) -> Floats:
        return self.tail_and_error(threshold)[0]


def maximum_modulus_tail(threshold: Floats, count: int, df: float) -> Floats:
    """The same tail for uncorrelated estimates, which bounds it for any others (Sidak 1967)."""

    def known_variance(z: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(-np.expm1(count * np.log1p(-t_p_value(z, math.inf))))

    return mixed_over_scale(known_variance, threshold, df)


def mixed_over_scale(
    known_variance: Callable[[Floats], Floats], threshold: Floats, df: float
) -> Floats:
    """The tail of a largest |z|, once each z is divided by one scale that is estimated on df."""
    if df > 1e9:
        return known_variance(threshold)
    if len(threshold) > _NODES:
        # The log of the tail is smooth in asinh(threshold), so many values share one table.
        from scipy.interpolate import CubicSpline

        places = np.arcsinh(np.minimum(threshold, 1e150))
        nodes = np.linspace(0, 1, _NODES) ** 2 * max(places.max(), 1)
        tails = mixed_over_scale(known_variance, np.sinh(nodes), df)
        nodes, tails = nodes[tails > 1e-250], tails[tails > 1e-250]
        logs = CubicSpline(nodes, np.log(tails))(np.minimum(places, nodes[-1]))
        return np.where(places <= nodes[-1], np.exp(np.minimum(logs, 0)), 0)
    # The trapezoid rule over log(s / sigma), on a window that follows the integrand into the tail.
    spread = 9 / math.sqrt(2 * df)
    peak = -0.5 * np.log1p(threshold**2 / df)
    log_s = np.linspace(
        peak - spread - 30 / df, np.minimum(peak + 2.5, 0) + spread, 768 if df < 8 else 256
    )
    half = df / 2
    constant = math.log(2) + half * math.log(half) - half - math.lgamma(half)
    density = np.exp(constant + half * (2 * log_s - np.expm1(2 * log_s)))
    tail = (density * known_variance(threshold * np.exp(log_s))).sum(axis=0) * (log_s[1] - log_s[0])
    return np.asarray(np.minimum(tail, 1))
