"""distkern fit | predict"""

from dataclasses import replace
from typing import Any

import click
import dask.config
import numpy as np

from distkern.cli.options import output_options, run_options, seed_option
from distkern.cli.rows import row_output, write_rows
from distkern.config import setting
from distkern.data import as_points, is_table_file, load, read_table
from distkern.data.claims import check_store_name
from distkern.data.columns import positions
from distkern.data.files.finding import names_files
from distkern.data.stores import check_writable, location_of
from distkern.fourier.estimators import BASES, SparseFourierClassifier, SparseFourierRegressor

# The summary of a fit lists this many of its parts.
_LISTED = 10


def _attributes(names: Any, width: int, target: int, ignore: list[str], where: str) -> list[int]:
    """The columns that --columns names, by default all, less the target and those ignored."""
    wanted, unwanted = setting("files").get("columns"), [target, *positions(ignore, names, width, where)]
    chosen = [
        axis for axis in (positions(wanted, names, width, where) if wanted else range(width)) if axis not in unwanted
    ]
    if not chosen:
        raise ValueError(f"{where} has no column left to predict the target from.")
    return chosen


def _from_files(table: str, target: str, ignore: list[str], text: list[str]) -> tuple[Any, Any]:
    rows = read_table(table, text=text)
    (axis,) = positions([target], rows.column_names, rows.num_columns, table)
    if blanks := rows[axis].null_count:
        click.echo(f"Left out {blanks} rows whose target is blank.", err=True)
        rows = rows.filter(rows[axis].is_valid())
    return rows.select(_attributes(rows.column_names, rows.num_columns, axis, ignore, table)), rows[axis].to_numpy()


def _from_store(table: str, target: str, ignore: list[str], reading: Any) -> tuple[Any, Any]:
    with dask.config.set({"distkern.files": {**setting("files"), "columns": None}}):
        points = as_points(table, "the table", allow_nan=True, **reading)
    (axis,) = positions([target], points.columns, points.dimension, table)
    X = points.reordered(_attributes(points.columns, points.dimension, axis, ignore, table))
    return X, replace(points.reordered([axis]), name="the target", allow_nan=False, flat=True)


def _names(_: click.Context, __: click.Parameter, lists: tuple[str, ...]) -> list[str]:
    return [name for names in lists for name in names.split(",")]


@click.command("fit")
@click.argument("table")
@click.option("--target", required=True, metavar="COLUMN", help="The column to predict, by name or position.")
@click.option("--out", "-o", required=True, metavar="PATH", help="Where to save the model, such as model.zarr.")
@click.option("--overwrite", is_flag=True, help="Replace an existing model.")
@click.option(
    "--task",
    type=click.Choice(["regression", "classification"]),
    help="By default, classification for a target of text, and regression for one of numbers.",
)
@click.option("--ignore", multiple=True, callback=_names, metavar="A,B", help="Columns to leave out.")
@click.option("--categorical", multiple=True, callback=_names, metavar="A,B", help="Columns of numbers that are codes.")
@click.option("--period", "periods", type=(str, float), multiple=True, metavar="COLUMN P", help="A column's period.")
@click.option("--terms", type=int, default=2000, show_default=True, help="The most terms.")
@click.option("--basis", type=click.Choice(BASES), default="auto", show_default=True)
@click.option("--max-degree", type=int, help="The highest degree in one column; by default 64.")
@click.option("--max-order", type=int, help="The most columns in one term.")
@click.option("--alpha", type=float, help="The penalty; by default chosen on held-out rows.")
@seed_option
@run_options
def fit_command(
    table: str,
    target: str,
    out: str,
    overwrite: bool,
    task: str | None,
    ignore: list[str],
    periods: tuple[tuple[str, float], ...],
    reading: Any,
    **parameters: Any,
) -> None:
    """Fit a sparse Fourier model that predicts one column of TABLE from the others.

    TABLE is CSV or Parquet, which may have text and blanks, or a Zarr array of any size.
    """
    check_store_name(out)
    check_writable(out, overwrite, [location_of(table)])
    if names_files(table):
        X, y = _from_files(table, target, ignore, parameters["categorical"] + [target] * (task == "classification"))
    else:
        X, y = _from_store(table, target, ignore, reading)
    classify = task == "classification" or (task is None and y.dtype == object)
    if y.dtype == object and not classify:
        raise ValueError(f"The target {target!r} holds text, which regression cannot predict. Leave out --task.")
    estimator = SparseFourierClassifier if classify else SparseFourierRegressor
    model = estimator(periods=dict(periods), **parameters, **reading).fit(X, y)
    if names_files(table):  # The estimator saw a table in memory, whose units it cannot know.
        model.schema_ = replace(model.schema_, scaling=())
    model.save(out, overwrite=overwrite)

    kind = f"{len(model.classes_)} classes" if classify else "Regression"
    error = f"{model.held_out_error_:.2%} wrong" if classify else f"RMSE {model.held_out_error_:.4g}"
    click.echo(f"{kind} by {len(model.terms_)} {model.basis_} terms from {len(y)} rows; held out: {error}")
    for group, share in list(model.interactions_.items())[:_LISTED]:
        click.echo(f"{share:7.1%}  {' x '.join(map(repr, group))}")
    if model.schema_.text:
        click.echo(f"Read as categories: {', '.join(map(repr, model.schema_.text))}")
    if unused := [model.schema_.labels[axis] for axis in np.flatnonzero(model.feature_importances_ == 0)]:
        click.echo(f"Rejected: {', '.join(map(repr, unused))}")


@click.command("predict")
@click.argument("model_path", metavar="MODEL")
@click.argument("table")
@click.option("--probabilities", is_flag=True, help="Also give each class's probability; to a store, only those.")
@output_options
@run_options
def predict_command(
    model_path: str, table: str, probabilities: bool, out: str | None, overwrite: bool, reading: Any
) -> None:
    """Predict each row of TABLE by a MODEL from `fit`. Columns are matched by name."""
    model = load(model_path)
    if not isinstance(model, SparseFourierRegressor | SparseFourierClassifier):
        raise ValueError(f"{model_path} holds a {type(model).__name__}, not a model from `distkern fit`.")
    model.set_params(**reading)
    to_store = out is not None and not is_table_file(out)
    X: Any = table
    if names_files(table) and (wanted := setting("files").get("columns")):
        X = read_table(table, text=model.schema_.text)
        X = X.select(positions(wanted, X.column_names, X.num_columns, table))
    if isinstance(model, SparseFourierRegressor):
        if probabilities:
            raise click.UsageError("--probabilities needs a classifier, and this model is a regression.")
        with row_output(out, overwrite) as output:
            output.deliver(model.predict(X, out=output.destination, overwrite=overwrite), "prediction")
    elif to_store:
        (model.predict_proba if probabilities else model.predict)(X, out=out, overwrite=overwrite)
    elif probabilities:
        chances, names = model.predict_proba(X), tuple(f"p_{label}" for label in model.classes_)
        write_rows(out, {"prediction": model.classes_[chances.argmax(axis=1)], names: chances}, overwrite)
    else:
        write_rows(out, {"prediction": model.predict(X)}, overwrite)
