"""Dense float64 references, written from the definitions. They share no code with the package."""

import numpy as np
from scipy import integrate, special

import distkern as dk

# One of each family. Points of unit spread suit these scales.
KERNELS = {
    "gaussian": dk.Gaussian(1.3),
    "laplace": dk.Laplace(1.7),
    "matern-1.5": dk.Matern(1.5, 1.5),
    "matern-2.5": dk.Matern(1.5, 2.5),
    "matern-0.8": dk.Matern(1.5, 0.8),
    "cauchy": dk.Cauchy(1.2),
    "cauchy-0.7": dk.Cauchy(1.2, 0.7),
    "energy": dk.Riesz(),
    "riesz-0.5": dk.Riesz(0.5),
    "riesz-singular": dk.Riesz(-0.25),
    "thin-plate": dk.ThinPlate(),
    "logarithmic": dk.Logarithmic(),
    "sliced-laplace": dk.SlicedLaplace(0.9),
    "epanechnikov": dk.Epanechnikov(2.5),
    "radial-compiled": dk.Radial(lambda r: (1 + r) * np.exp(-r)),
    "radial-called": dk.Radial(lambda r: 1 / np.cosh(np.minimum(r, 700))),
}


def as_table(points):
    points = np.asarray(points, np.float64)
    return points.reshape(len(points), -1)


def distances(kernel, targets, sources):
    """In units of the kernel's scale, from differences."""
    targets, sources = as_table(targets), as_table(sources)
    scale = np.broadcast_to(getattr(kernel, "scale", 1.0), sources.shape[1])
    return np.sqrt(sum(((targets[:, None, i] - sources[:, i]) / scale[i]) ** 2 for i in range(sources.shape[1])))


def profile(kernel, r, dimension):
    with np.errstate(all="ignore"):
        match kernel:
            case dk.Gaussian():
                return np.exp(-(r**2) / 2)
            case dk.Laplace():
                return np.exp(-r)
            case dk.Matern(nu=nu):
                z = np.sqrt(2 * nu) * r
                return np.where(z > 0, 2 ** (1 - nu) / special.gamma(nu) * z**nu * special.kv(nu, z), 1)
            case dk.Cauchy(beta=beta):
                return (1 + r**2) ** -beta
            case dk.Riesz(exponent=exponent):
                return np.where(r > 0, -(r**exponent), 0)
            case dk.ThinPlate():
                return np.where(r > 0, r**2 * np.log(r), 0)
            case dk.Logarithmic():
                return np.where(r > 0, np.log(r), 0)
            case dk.Epanechnikov():
                return np.maximum(1 - r**2, 0)
            case dk.SlicedLaplace() if dimension == 1:
                return np.exp(-r)
            case dk.SlicedLaplace():
                total = integrate.quad_vec(
                    lambda a: np.exp(-r * np.sin(a)) * np.cos(a) ** (dimension - 2),
                    0,
                    np.pi / 2,
                    epsrel=1e-12,
                    norm="max",
                )[0]
                return total * 2 / special.beta(0.5, (dimension - 1) / 2)
            case dk.Radial(function=function):
                return function(r)
    raise NotImplementedError(kernel)


def matrix(kernel, targets, sources):
    return profile(kernel, distances(kernel, targets, sources), as_table(sources).shape[1])


def sums(kernel, sources, targets=None, weights=None):
    dense = matrix(kernel, sources if targets is None else targets, sources)
    return dense @ (np.ones(len(sources)) if weights is None else np.asarray(weights, np.float64))


def relative_error(values, expected):
    return np.linalg.norm(np.asarray(values) - expected) / np.linalg.norm(expected)
