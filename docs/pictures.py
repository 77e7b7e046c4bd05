"""Draws the pictures of the manual."""

from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

import hatmatrix as hm

load, plot = hm.datasets.load, hm.plot


def save(name: str) -> None:
    path = Path(__file__).parent / "images" / f"{name}.png"
    plt.savefig(path, dpi=85, metadata={"Software": None})
    plt.close()
    # With a palette, the file is a third of the size.
    image = Image.open(path).convert("RGB")
    image.quantize(256, Image.Quantize.FASTOCTREE).save(path, optimize=True)


def pair() -> list[plt.Axes]:
    return list(plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")[1])


fit = hm.ols("prestige ~ education + income + women", load("prestige"))
plot.overview(fit)
save("overview")

left, right = pair()
plot.added_variable(fit, "income", ax=left)
plot.partial_residuals(fit, "income", ax=right)
save("partial")

plot.overview(hm.logit("low ~ age + lwt + C(race) + smoke + ht + ui", load("birthwt")))
save("risk")

found, (left, right) = hm.best_subsets("y ~ .", load("uscrime"), n_best=10), pair()
plot.cp(found, ax=left)
plot.term_map(found, models=15, ax=right)
save("subsets")

ridge, (left, right) = hm.ridge("`GNP.deflator` ~ .", load("longley")), pair()
plot.ridge_trace(ridge, ax=left)
plot.ridge_criteria(ridge, ax=right)
save("ridge")

gasoline = load("gasoline")
pls, (left, right) = hm.pls("octane ~ .", gasoline), pair()
plot.validation(pls, ax=left)
plot.coefficients(pls, ax=right)
save("pls")

panels = plt.subplots(2, 2, figsize=(9, 7), layout="constrained")[1].ravel()
plot.predicted(hm.pls("octane ~ .", gasoline[:50]), gasoline[50:], ax=panels[0])
plot.scores(pls, by="octane", ax=panels[1])
plot.outliers(pls, ax=panels[2])
plot.vip(pls, ax=panels[3])
save("calibration")

fit, (left, right) = hm.ols("len ~ supp * C(dose)", load("toothgrowth")), pair()
plot.interaction(fit, "dose", by="supp", ax=left)
plot.comparisons(hm.pairwise(fit, "dose", by="supp"), ax=right)
save("anova")

ax = plt.subplots(figsize=(5, 3.2), layout="constrained")[1]
plot.box_cox(hm.box_cox("Volume ~ Girth + Height", load("trees")), ax=ax)
save("box-cox")

runs = {"A": [-1, 1] * 8, "B": [-1, -1, 1, 1] * 4, "C": ([-1] * 4 + [1] * 4) * 2}
runs["D"] = [-1] * 8 + [1] * 8
runs["rate"] = [45, 71, 48, 65, 68, 60, 80, 65, 43, 100, 45, 104, 75, 86, 70, 96]
ax = plt.subplots(figsize=(5, 3.6), layout="constrained")[1]
plot.half_normal(hm.ols("rate ~ A + B + C + D", runs), ax=ax)
save("half-normal")
