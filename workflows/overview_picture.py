"""Draws the README's picture: a density, a coreset and an eigenfunction of one point set.

python workflows/overview_picture.py docs/overview.png
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import make_moons

import distkern as dk


def main(path, rows=200_000):
    points, _ = make_moons(rows, noise=0.11, random_state=0)
    kernel, some = dk.Gaussian(0.25), points[:20_000]
    x, y = np.meshgrid(np.linspace(-1.6, 2.6, 210), np.linspace(-1.1, 1.6, 135))
    scores = dk.KernelDensity().fit(points).score_samples(np.c_[x.ravel(), y.ravel()]).reshape(x.shape)
    coreset = dk.thin(points, 96, kernel=kernel)
    functions = dk.KernelSpectrum(6, kernel=kernel).fit(points).transform(some)

    figure = Figure(figsize=(10.5, 2.6), layout="constrained")
    density, thinned, spectrum = figure.subplots(1, 3, sharex=True, sharey=True)
    density.contourf(x, y, -np.log1p(-np.minimum(scores, 0)), 24, cmap="Blues")
    thinned.scatter(*some.T, s=1, c="0.8", linewidths=0)
    thinned.scatter(*coreset.points.T, s=9, c="tab:blue", linewidths=0)
    spectrum.scatter(*some.T, s=1, c=functions[:, 5], cmap="coolwarm", linewidths=0)
    titles = (
        f"log density, down to {scores.min():.0f}",
        f"96 of {rows:,} rows: MMD {coreset.mmd:.3f} (random: {coreset.random_mmd:.3f})",
        "sixth eigenfunction",
    )
    for axes, title in zip(figure.axes, titles, strict=True):
        axes.set(xticks=[], yticks=[], aspect="equal")
        axes.set_title(title, fontsize=10)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main(sys.argv[1])
