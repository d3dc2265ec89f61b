"""How fast do random features and slicing converge to the kernel? Prints two tables of rates and draws the errors.

This repeats the experiment of Hertrich, Jahn and Quellmalz, "Fast Summation of Radial Kernels via QMC Slicing"
(ICLR 2025): the mean of |F(|x|) - its approximation by P terms| over normal points x, with the kernel's scale at their
median norm. A rate r is the slope of the regression line P^-r. The published rates are in brackets.

    python workflows/convergence_rates.py rates.png
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy.interpolate import CubicSpline

import distkern as dk
from distkern.sums.directions import make_directions
from distkern.sums.features import make_frequencies

KERNELS = {"Gaussian": dk.Gaussian(1), "Laplace": dk.Laplace(1)}
DIMENSIONS = (3, 10, 50)
PUBLISHED = {
    "Gaussian": {
        ("features", "iid"): (0.50, 0.50, 0.50),
        ("features", "sobol"): (0.98, 0.86, 0.76),
        ("features", "orthogonal"): (0.50, 0.50, 0.67),
        ("sliced", "iid"): (0.50, 0.50, 0.50),
        ("sliced", "sobol"): (0.96, 0.78, 0.72),
        ("sliced", "orthogonal"): (0.57, 0.50, 0.70),
        ("sliced", "distance"): (2.10, 1.38, 0.78),
    },
    "Laplace": {
        ("features", "iid"): (0.50, 0.50, 0.49),
        ("features", "orthogonal"): (0.50, 0.50, 0.52),
        ("sliced", "iid"): (0.50, 0.50, 0.50),
        ("sliced", "sobol"): (0.88, 0.63, 0.59),
        ("sliced", "orthogonal"): (0.52, 0.50, 0.56),
        ("sliced", "distance"): (1.26, 0.68, 0.60),
        ("sliced", "spherical"): (1.28,),
    },
}


def mean_errors(kernel, dimension, method, design, counts, points, repeats):
    rng, errors = np.random.default_rng(0), np.zeros(len(counts))
    t = np.linspace(1e-9, 8, 4000)
    profile = CubicSpline(t, kernel.sliced(dimension, 8.0)(t))
    for _ in range(repeats):
        x = rng.standard_normal((points, dimension))
        x /= np.median(np.linalg.norm(x, axis=1))
        for i, count in enumerate(counts):
            if method == "features":
                terms = np.cos(x @ make_frequencies(kernel, count, dimension, design, 8.0, rng).T)
            else:
                terms = profile(np.abs(x @ make_directions(count, dimension, design, rng).T))
            errors[i] += np.abs(terms.mean(axis=1) - kernel.profile((x * x).sum(axis=1))).mean() / repeats
    return errors


def main(plot, most=1280, points=100, repeats=20):
    """Returns the measured rates, by kernel, method, design and dimension."""
    counts, rates = [10 * 2**i for i in range((most // 10).bit_length())], {}
    figure = Figure(figsize=(13, 8), layout="constrained")
    for (name, kernel), row in zip(KERNELS.items(), figure.subplots(2, 3, sharex=True), strict=True):
        print(f"\n| {name} | " + " | ".join(f"d = {d}" for d in DIMENSIONS) + " |\n|---|---|---|---|")
        for (method, design), published in PUBLISHED[name].items():
            cells = []
            for dimension, axes, expected in zip(DIMENSIONS, row, published, strict=False):
                errors = mean_errors(kernel, dimension, method, design, counts, points, repeats)
                rate = rates[name, method, design, dimension] = -np.polyfit(np.log(counts), np.log(errors), 1)[0]
                cells.append(f"{rate:.2f} ({expected:.2f})")
                colour = f"C{['iid', 'sobol', 'orthogonal', 'distance', 'spherical'].index(design)}"
                style = "--" if method == "features" else "o-"
                axes.loglog(counts, errors, style, color=colour, label=f"{method}, {design}: {rate:.2f}")
                axes.set(title=f"{name}, d = {dimension}", xlabel="features or directions", ylabel="mean error")
                axes.legend(fontsize="small")
            print(f"| {method}, {design} | " + " | ".join(cells) + " |", flush=True)
    figure.savefig(plot)
    return rates


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plot", help="the image file to write")
    parser.add_argument("--most", type=int, default=1280, help="the largest number of terms")
    parser.add_argument("--repeats", type=int, default=20)
    main(**vars(parser.parse_args()))
