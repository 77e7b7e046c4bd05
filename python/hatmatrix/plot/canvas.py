"""What all plots share: the axes to draw on, and text that stays text."""

from matplotlib.axes import Axes

# Guides (zero lines, diagonals, limits) stay behind the data and out of the colour cycle.
GUIDE = "0.55"
HIGHLIGHT = "C3"


def plain(text: object) -> str:
    """A user's name or level, safe from matplotlib's mathtext and its rule for legend labels."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def axes(ax: Axes | None, xlabel: object, ylabel: object) -> Axes:
    """The given axes or new ones, labelled."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(layout="constrained")
    ax.set_xlabel(plain(xlabel))
    ax.set_ylabel(plain(ylabel))
    return ax
