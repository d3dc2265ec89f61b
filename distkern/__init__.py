"""Kernel computations on point sets larger than memory.

`__init__.pyi` lists the public names. Each is imported on first use, so a sum never waits for scikit-learn or CVXPY.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
