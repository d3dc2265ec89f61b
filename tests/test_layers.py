import ast
from pathlib import Path

import distkern

ROOT = Path(distkern.__file__).parent
# Each package may import those of its own row and of the rows above it.
LAYERS = [
    {"arrays", "checks", "compiling", "config", "randomness", "scheduling", "version"},
    {"kernels"},
    {"data"},
    {"devices"},
    {"engine"},
    {"sums"},
    {"density", "discrepancy", "coresets", "quadrature", "spectral", "fourier", "estimators"},
    {"demo"},
    {"cli", "__main__", "__init__"},
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}


def imports():
    for path in ROOT.rglob("*.py"):
        package = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]:
                    yield path, package, name.split(".")


def test_imports_point_downwards():
    upwards = [
        (path, name)
        for path, package, name in imports()
        if name[0] == "distkern" and RANK[[*name, "__init__"][1]] > RANK[package]
    ]
    assert not upwards


def test_applications_mention_neither_dask_nor_cuda():
    assert not [
        (path, name)
        for path, package, name in imports()
        if package in LAYERS[6] and name[0] in ("dask", "distributed", "cupy")
    ]
