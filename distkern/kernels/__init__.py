"""Kernels, each defined once: profile, derivative, normaliser, square and sliced form."""

from distkern.kernels.base import Kernel, ScaledKernel
from distkern.kernels.decaying import Cauchy, Epanechnikov, Gaussian, Laplace, Matern, SlicedLaplace
from distkern.kernels.growing import Logarithmic, Riesz, ThinPlate
from distkern.kernels.radial import Radial

# The names by which the command line and the estimators know the kernels.
KERNELS: dict[str, type[Kernel]] = {
    "gaussian": Gaussian,
    "laplace": Laplace,
    "matern": Matern,
    "cauchy": Cauchy,
    "sliced-laplace": SlicedLaplace,
    "epanechnikov": Epanechnikov,
    "riesz": Riesz,
    "thin-plate": ThinPlate,
    "logarithmic": Logarithmic,
}

__all__ = [
    "KERNELS",
    "Cauchy",
    "Epanechnikov",
    "Gaussian",
    "Kernel",
    "Laplace",
    "Logarithmic",
    "Matern",
    "Radial",
    "Riesz",
    "ScaledKernel",
    "SlicedLaplace",
    "ThinPlate",
]
