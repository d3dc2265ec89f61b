"""distkern spectrum"""

from typing import Any

import click
import numpy as np
import zarr

from distkern.cli.options import ATTENTION, kernel_options, output_options, run_options, seed_option
from distkern.cli.rows import check_output, check_saved, row_output, write_rows
from distkern.data import as_points, as_targets, is_table_file, load
from distkern.data.files.finding import names_files
from distkern.data.stores import check_apart, location_of, open_node
from distkern.spectral import KernelSpectrum
from distkern.spectral.landmarks import NAMES


@click.command("spectrum")
@click.argument("points")
@click.argument("targets", required=False)
@click.option("--components", "-n", "n_components", type=click.IntRange(1), default=10, show_default=True)
@click.option("--weights", metavar="PATH", help="ω, one for each row. By default equal.")
@click.option("--landmarks", default="auto", help=f"{', '.join(NAMES)}, or a saved quadrature or coreset.")
@click.option("--n-landmarks", type=click.IntRange(1), help="How many landmarks to choose.")
@click.option("--extraction", type=click.Choice(["ritz", "quadrature"]), default="ritz", show_default=True)
@click.option("--rtol", type=float, default=1e-2, show_default=True, help="The relative residual to refine to.")
@click.option("--no-refine", is_flag=True, help="Take the pairs as the landmarks give them.")
@click.option("--max-iter", type=click.IntRange(1), default=50, help="The most passes over all pairs.")
@click.option("--center", is_flag=True, help="Centre the kernel, as kernel PCA does.")
@click.option("--geometric", is_flag=True, help="List the four geometric eigenvalues too: one pass over all pairs.")
@click.option("--functions", metavar="PATH", help="Write the eigenfunctions at TARGETS, by default POINTS, here.")
@kernel_options
@seed_option
@output_options
@run_options
def spectrum_command(
    points: str,
    targets: str | None,
    weights: str | None,
    landmarks: str,
    rtol: float,
    no_refine: bool,
    geometric: bool,
    functions: str | None,
    out: str | None,
    overwrite: bool,
    reading: Any,
    **arguments: Any,
) -> None:
    """List the largest eigenvalues of the kernel operator of POINTS, with residuals and bounds.

    A .zarr for --out holds the fitted estimator, and the list is printed. Exits with 3 if a residual is above --rtol.
    """
    if targets is not None and functions is None:
        raise click.UsageError("TARGETS need --functions, where the values there are written.")
    inputs = (points, targets, weights, None if landmarks in NAMES else landmarks)
    if functions is not None and out is not None:
        if location_of(functions) == location_of(out):
            raise click.UsageError("--functions and --out must be different places.")
        check_apart(functions, [location_of(out)])
    check_saved(out, overwrite)
    check_output(functions, overwrite, inputs)
    check_saved(functions, overwrite)
    rows = as_points(points, "X", **reading)
    places = rows if targets is None else as_targets(targets, rows, **reading)
    chosen: Any
    if landmarks in NAMES:
        chosen = landmarks
    elif names_files(landmarks) or isinstance(open_node(landmarks), zarr.Array):
        chosen = as_targets(landmarks, rows, **reading)
    else:
        chosen = load(landmarks)
    spectrum = KernelSpectrum(landmarks=chosen, rtol=None if no_refine else rtol, **arguments, **reading)
    spectrum.fit(rows, sample_weight=weights)
    table: dict[Any, Any] = {"eigenvalue": spectrum.eigenvalues_, "residual": spectrum.residuals_}
    table["lower", "upper"] = spectrum.eigenvalue_bounds_
    if out is not None and not is_table_file(out):
        spectrum.save(out, overwrite=overwrite)
        out = None
    if geometric:
        table["lambda1", "lambda2", "lambda3", "lambda4"] = spectrum.geometric_eigenvalues(rows, weights)
    write_rows(out, table, overwrite)
    if functions is not None:
        with row_output(functions, overwrite) as output:
            output.deliver(spectrum.transform(places, output.destination, overwrite=overwrite), "phi")
    if not no_refine and np.any(spectrum.residuals_ > rtol):
        raise SystemExit(ATTENTION)
