"""Compresses an MCMC chain to a few hundred draws, and compares that with keeping every t-th.

    python workflows/compress_chain.py [CHAIN] [--size 256] [--out CORESET.zarr] [--plot CORESET.png]

CHAIN has one draw in each row, with the burn-in removed. Without it, a Metropolis sampler runs on a curved density.
"""

import argparse

import numpy as np

import distkern as dk
from distkern.data import as_points
from distkern.engine import Work, fold, sample, take


def metropolis(steps, walkers=16):
    def log_density(x):
        return -(x[:, 0] ** 2) / 2 - 2 * (x[:, 1] / 100 - x[:, 0] ** 2 / 2) ** 2

    rng = np.random.default_rng(0)
    state, draws = np.zeros((walkers, 2)), []
    for _ in range(200 + steps // walkers):
        proposal = state + rng.normal(size=state.shape) * [0.8, 80]
        accepted = np.log(rng.random(walkers)) < log_density(proposal) - log_density(state)
        state = np.where(accepted[:, None], proposal, state)
        draws.append(state)
    return np.stack(draws[200:], 1).reshape(-1, 2)


def main(chain, size, out, plot):
    chain = as_points(chain, "chain")
    # Parameters come in units of their own, so each column gets its own scale.
    spreads = sample(chain, 2000, np.random.default_rng(0)).std(axis=0, dtype=float)
    spreads[spreads == 0] = 1
    kernel = dk.Gaussian(spreads * np.sqrt(chain.dimension))
    coreset = dk.thin(chain, size, kernel=kernel, weighted=True)
    print(f"{size} of {len(chain)} draws: MMD {coreset.mmd:.2g}, against {coreset.random_mmd:.2g} at random")

    means = fold(lambda block: block.arrays[0].sum(axis=0, dtype=float), [chain], Work("means")) / len(chain)
    regular = take(chain, np.linspace(0, len(chain) - 1, size).astype(int))
    for name, estimate in ("coreset", coreset.weights @ coreset.points), ("every t-th draw", regular.mean(axis=0)):
        print(f"worst error of a mean in standard deviations, {name}: {np.abs((estimate - means) / spreads).max():.2g}")
    if out:
        coreset.save(out)
    if plot:
        coreset.plot().figure.savefig(plot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("chain", nargs="?")
    parser.add_argument("--steps", type=int, default=200_000, help="of the example chain")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--out")
    parser.add_argument("--plot")
    given = parser.parse_args()
    main(given.chain or metropolis(given.steps), given.size, given.out, given.plot)
