"""The experiments of tests/reference/anova.R: each with its formula and the factor compared."""

import numpy as np

import hatmatrix as hm

DESIGNS = {
    "plantgrowth": ("weight ~ group", "group"),
    "warpbreaks": ("breaks ~ wool * tension", "tension"),
    "toothgrowth": ("len ~ supp * C(dose)", "dose"),
    "npk": ("yield ~ block + N * P + K", "N"),
    "orchardsprays": ("decrease ~ rowpos + colpos + treatment", "treatment"),
    "oxide": ("Thickness ~ Lot / Wafer", "Lot"),
    "oats": ("Y ~ B + V * N", "N"),
    "detergent": ("plates ~ block + detergent", "detergent"),
    "prestige": ("prestige ~ type * education + log(income)", "type"),
}


def cut(data):
    """Without every seventh row, which unbalances it."""
    return data[np.arange(len(data)) % 7 > 0].copy()


def fit_of(name, rows="whole"):
    data = hm.datasets.load(name).dropna()
    return hm.ols(DESIGNS[name][0], cut(data) if rows == "cut" else data)
