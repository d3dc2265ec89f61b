"""Sparse quadratures for a kernel's integral operator."""

from distkern.quadrature.api import sparsify
from distkern.quadrature.distortion import distortion
from distkern.quadrature.path import RegularisationPath, sparsify_path
from distkern.quadrature.result import Quadrature

__all__ = ["Quadrature", "RegularisationPath", "distortion", "sparsify", "sparsify_path"]
