"""Moves a cloud of noise onto a target set by descent on the energy distance.

    python workflows/particle_flow.py [TARGET] [--plot flow.png]

Without a target it takes a spiral.
"""

import argparse

import numpy as np

import distkern as dk
from distkern.data import as_points
from distkern.engine import sample


def spiral(rows, rng):
    angles = 4 * np.pi * np.sqrt(rng.random(rows))
    return angles[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(0, 0.3, (rows, 2))


def plot(path, target, flow):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.5), layout="constrained")
    cloud, curve = figure.subplots(1, 2)
    cloud.scatter(target[:, 0], target[:, -1], s=6, color="0.75", label="target")
    cloud.scatter(flow.points[:, 0], flow.points[:, -1], s=2, label="particles")
    cloud.set(xlabel="first column", ylabel="last column")
    cloud.legend()
    curve.semilogy(flow.history)
    curve.set(xlabel="step", ylabel="energy distance")
    figure.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", nargs="?")
    parser.add_argument("--particles", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--plot", metavar="PATH")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    target = as_points(arguments.target or spiral(10 * arguments.particles, rng), "target")
    drawn = sample(target, arguments.particles, rng)
    noise = drawn.mean(axis=0) + 0.3 * drawn.std(axis=0) * rng.normal(size=(arguments.particles, target.dimension))
    flow = dk.mmd_flow(noise, target, kernel=dk.Riesz(), steps=arguments.steps, method=dk.Sliced(128))
    print(f"energy distance: {flow.history[0]:.3g} at the start, {flow.history[-1]:.3g} at the end")
    print(f"a random sample of that size: {dk.mmd(drawn, target, kernel=dk.Riesz(), rtol=0.05).squared:.3g}")
    if arguments.plot:
        plot(arguments.plot, drawn, flow)
