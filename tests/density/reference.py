"""A dense float64 log-sum-exp, written from the definitions."""

import numpy as np
from scipy.special import logsumexp

import distkern as dk
from tests import oracle


def log_means(kernel, points, queries=None, weights=None):
    """The log of the weighted mean kernel value at each query; without queries, at each point from the others."""
    r = oracle.distances(kernel, points if queries is None else queries, points)
    weights = np.ones(r.shape) * (1.0 if weights is None else weights)
    if queries is None:
        np.fill_diagonal(weights, 0)
    with np.errstate(divide="ignore"):
        match kernel:
            case dk.Gaussian():
                logs = -(r**2) / 2
            case dk.Laplace():
                logs = -r
            case _:
                logs = np.log(oracle.profile(kernel, r, np.shape(points)[1]))
        return logsumexp(logs + np.log(weights), axis=1) - np.log(weights.sum(axis=1))


def displaced(points, count, lengths, rng, furthest=30):
    """Rows moved by up to so many bandwidths; half of them by less than 2."""
    directions = rng.normal(size=(count, points.shape[1]))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    radii = rng.uniform(size=(count, 1)) * rng.choice([2, furthest], (count, 1))
    return points[rng.integers(len(points), size=count)] + directions * radii * lengths


def assert_within(scores, expected, tolerance):
    np.testing.assert_allclose(scores, expected, rtol=0, atol=tolerance)
