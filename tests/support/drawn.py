"""Reads back what a plot drew."""

import numpy as np


def lines(ax, gid):
    return [line.get_xydata() for line in ax.lines if line.get_gid() == gid]


def drawn(ax, gid="points"):
    return np.vstack(lines(ax, gid))


def bars(ax):
    """The two ends of each interval."""
    return np.array([bar for group in ax.collections for bar in group.get_segments() if len(bar)])


def texts(ax):
    legend = ax.get_legend()
    return [text.get_text() for text in [*ax.texts, *(legend.texts if legend else ())]]
