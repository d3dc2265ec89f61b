import os
import subprocess
import sys

PROGRAM = """
import distkern as dk
print(dk.kernel_sum([[0] * 5, [1] * 5], kernel=dk.Gaussian(1), method=dk.Sliced(8)).values.shape)
"""


def test_it_runs_where_no_cache_can_be_written(tmp_path):
    """A folder below a file cannot be made, even by root. Numba is left only the user's cache folder to try."""
    (tmp_path / "file").touch()
    nowhere = str(tmp_path / "file" / "cache")
    environment = {"HOME": nowhere, "XDG_CACHE_HOME": nowhere, "NUMBA_CACHE_LOCATOR_CLASSES": "UserWideCacheLocator"}
    environment["CUPY_CACHE_DIR"] = str(tmp_path)  # Zarr imports CuPy if it is there, and CuPy needs one.
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=os.environ | environment, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("(2,)\n", "")
