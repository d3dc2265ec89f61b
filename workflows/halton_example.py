"""The two-dimensional example of Gauthier and Suykens (2018), with its figures. Needs matplotlib.

python workflows/halton_example.py FIGURES_FOLDER [POINTS]
"""

import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats.qmc import Halton

import distkern as dk

KERNEL = dk.Gaussian(0.08**0.5)  # exp(-6.25 r²)
PAIRS = 62


@contextmanager
def panels(folder, name, count):
    """The axes of a figure, which is saved afterwards."""
    figure = Figure(figsize=(4.5 * count, 4.2), layout="constrained")
    yield figure.subplots(1, count)
    figure.savefig(folder / f"{name}.png", dpi=110)


def draw_nodes(axes, points, quadrature):
    axes.plot(*points.T, "+", color="0.8", markersize=3, zorder=0)
    axes.scatter(*quadrature.points.T, s=4000 * quadrature.weights)
    axes.set(aspect="equal", title=f"{len(quadrature)} nodes, with area for weight")


def spectrum_of(points, quadrature, pairs):
    return dk.KernelSpectrum(pairs, kernel=KERNEL, landmarks=quadrature, extraction="quadrature", rtol=None).fit(points)


def draw_spectrum(folder, points, quadrature):
    with panels(folder, "orthogonality", 1) as axes:
        image = axes.imshow(np.abs(spectrum_of(points, quadrature, len(quadrature)).gram_), cmap="Greys")
        axes.figure.colorbar(image)
        axes.set(title="inner products of the eigenfunctions")
    four = spectrum_of(points, quadrature, PAIRS).geometric_eigenvalues(points)
    exact = dk.KernelSpectrum(PAIRS, kernel=KERNEL, rtol=1e-6).fit(points).eigenvalues_
    print(f"the first eigenvalue is {exact[0]:.7f}; its four estimates are {four[0].round(7)}")
    with panels(folder, "eigenvalues", 3) as (values, ratios, errors):
        values.semilogy(four, ".", label=["λ1", "λ2", "λ3", "λ4"])
        ratios.plot((four[:, ::2] / four[:, 1::2]) ** 2, ".-", label=["(λ1/λ2)²", "(λ3/λ4)²"])
        errors.plot(four - exact[:, None], ".-", label=["λ1 - λ", "λ2 - λ", "λ3 - λ", "λ4 - λ"])
        for axes in (values, ratios, errors):
            axes.set(xlabel="pair")
            axes.legend()


def draw_path(folder, points):
    path = dk.sparsify_path(points, kernel=KERNEL, mass=1, max_events=12818)
    print(path)
    with panels(folder, "path", 3) as (sizes, costs, penalties):
        sizes.plot(path.masses, path.sizes)
        costs.plot(
            path.masses, np.column_stack([path.discrepancies, path.conic_discrepancies]), label=["D(v)", "D(cv)"]
        )
        penalties.plot(path.masses, path.penalties)
        for axes, name in ((sizes, "nodes"), (costs, "discrepancy"), (penalties, "penalty α")):
            axes.set(xlabel="mass κ", ylabel=name)
        costs.legend()


def draw_merging(folder, points, quadrature):
    merged = quadrature.merge(len(quadrature) - 90, refit=False)
    print(f"90 merges raise the discrepancy by {merged.discrepancy - quadrature.discrepancy:.6e}")
    with panels(folder, "merging", 3) as (nodes, costs, ratios):
        draw_nodes(nodes, points, merged)
        for strategy in ("strong", "weak"):
            costs.semilogy(np.cumsum(quadrature.merge(1, strategy, refit=False).details["merge_costs"]), label=strategy)
        for name, each in (("before", quadrature), ("after 90 merges", merged)):
            four = spectrum_of(points, each, min(PAIRS, len(merged))).geometric_eigenvalues(points)
            ratios.plot((four[:, 0] / four[:, 1]) ** 2, ".-", label=name)
        costs.set(xlabel="merges", ylabel="rise in D")
        ratios.set(xlabel="pair", ylabel="(λ1/λ2)²")
        costs.legend()
        ratios.legend()


def draw_directions(folder, points):
    g, mean = dk.distortion(points, kernel=KERNEL).values, dk.kernel_sum(points, kernel=KERNEL).values / len(points)
    directions = {"1": None, "√(Sω)": g**0.5, "Kω": mean, "1/(Sω)": 1 / g, "1/(Sω)²": g**-2, "1/(Kω)": 1 / mean}
    with panels(folder, "directions", 2) as (plain, conic):
        for name, direction in directions.items():
            path = dk.sparsify_path(points, kernel=KERNEL, direction=direction)
            plain.semilogx(path.discrepancies, path.sizes, label=f"d = {name}")
            conic.semilogx(path.conic_discrepancies, path.sizes)
        plain.set(xlabel="D(v)", ylabel="nodes")
        conic.set(xlabel="D(cv)")
        plain.legend()


def main(folder, count=2016):
    folder.mkdir(parents=True, exist_ok=True)
    points = 2 * Halton(2, scramble=False).random(count + 1)[1:] - 1
    quadrature = dk.sparsify(points, kernel=KERNEL, mass=0.81)
    print(quadrature)
    with panels(folder, "support", 1) as axes:
        draw_nodes(axes, points, quadrature)
    draw_spectrum(folder, points, quadrature)
    draw_path(folder, points)
    draw_merging(folder, points, quadrature)
    draw_directions(folder, points)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
