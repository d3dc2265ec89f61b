"""Sparse Fourier regression and classification against boosting, a tuned tree and pyANOVAapprox, and at scale."""

import tempfile
import time

import numpy as np
import zarr
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.harness import Table, options, peer, relative_error, timed, usage
from distkern.engine.local_cluster import local_cluster
from distkern.fourier.bspline import bspline
from distkern.fourier.estimators import SparseFourierClassifier, SparseFourierRegressor

TREES = {"min_samples_leaf": [5, 10, 20, 50, 100, 200], "max_depth": [6, 10, None]}


def once(function):
    return timed(function, 1, warm=False)


def on_bspline(sizes, quick):
    """The function is even, so cosines alone fit it. Shifted, it needs as many real terms as complex ones."""
    table = Table("B-spline function", "rows", "selection", "terms", "error", "s")
    rng = np.random.default_rng(0)
    test, shift = rng.random((200_000, 10)), rng.random(10)
    for rows in sizes:
        X = rng.random((rows, 10))
        one_pass = {"incremental": True, "sweeps": 0}
        cases = [
            ("as published", 0, {}),
            ("shifted", shift, {}),
            ("as published", 0, one_pass),
            ("shifted", shift, one_pass),
        ]
        for name, offset, how in cases[: 1 if quick else 2 if rows < 100_000 else 4]:
            model = SparseFourierRegressor(2000, basis="periodic", domain="cross", max_degree=16, **how)
            seconds, _ = once(lambda model=model, X=X, offset=offset: model.fit(X, bspline(X + offset)))
            error = relative_error(model.predict(test), bspline(test + offset))
            table.row(name, rows, "one pass" if how else "sweeps", len(model.terms_), error, seconds)


def anova_fit(anova, X, y, **groups):
    model = anova.approx(X, y, basis="cos", parallel=False, lam={0.0}, **groups)
    model.approximate(lam=0.0, max_iter=12, solver="lsqr")
    return lambda test: model.evaluate(lam=0.0, X=test)


def friedman(sizes, quick):
    """Fitted with noise of deviation 1, and scored against the function itself."""
    anova = None if quick else peer("pyANOVAapprox")
    table = Table("Friedman 1", "rows", "RMSE", "s to fit")
    test, truth = make_friedman1(20_000, random_state=1)
    true_groups = [(), (0,), (1,), (2,), (3,), (4,), (0, 1)]
    for rows in sizes:
        X, y = make_friedman1(rows, noise=1, random_state=0)
        fits = {
            "distkern": lambda X=X, y=y: SparseFourierRegressor().fit(X, y).predict,
            "HistGradientBoosting": lambda X=X, y=y: HistGradientBoostingRegressor(random_state=0).fit(X, y).predict,
        }
        if anova and rows == 10_000:
            fits["pyANOVAapprox, all pairs"] = lambda X=X, y=y: anova_fit(anova, X, y, ds=2, N=[8, 4])
            fits["pyANOVAapprox, told the groups"] = lambda X=X, y=y: anova_fit(anova, X, y, U=true_groups, N=[10, 6])
        for name, fit in fits.items():
            seconds, predict = once(fit) if "ANOVA" in name else timed(fit, 2)
            table.row(name, rows, mean_squared_error(truth, predict(test)) ** 0.5, seconds)


def real_table(path, target, splits):
    """The mean over random splits that test on a fifth of the rows. The tree gets its text columns as indicators."""
    import pandas as pd

    X = pd.read_csv(path)
    y = X.pop(target)
    classify = y.dtype.kind not in "if"
    coded = X.astype({name: "category" for name in X if X[name].dtype.kind not in "if"})
    ours, boosting, tree = (
        (SparseFourierClassifier, HistGradientBoostingClassifier, DecisionTreeClassifier)
        if classify
        else (SparseFourierRegressor, HistGradientBoostingRegressor, DecisionTreeRegressor)
    )
    scoring = "neg_log_loss" if classify else "neg_mean_squared_error"
    table = Table(path.stem, *(("log loss", "% wrong") if classify else ("MSE / 1e9", "RMSE / 1e3")), "s to fit")
    for name, model, columns in (
        ("distkern", ours(), X),
        ("HistGradientBoosting", boosting(random_state=0), coded),
        ("tuned tree", GridSearchCV(tree(random_state=0), TREES, scoring=scoring, cv=3), pd.get_dummies(X)),
    ):
        results = []
        for seed in range(splits):
            train, test, known, truth = train_test_split(columns, y, test_size=0.2, random_state=seed)
            seconds, _ = once(lambda model=model, train=train, known=known: model.fit(train, known))
            if classify:
                losses = log_loss(truth, model.predict_proba(test)), 100 * np.mean(model.predict(test) != truth)
            else:
                square = mean_squared_error(truth, model.predict(test))
                losses = square / 1e9, square**0.5 / 1e3
            results.append((*losses, seconds))
        table.row(name, *(f"{value:.4g}" for value in np.mean(results, axis=0)))


def at_scale(sizes):
    """Friedman 1 from Zarr to Zarr on two workers of 1 GB. CPU time is that of the workers and this process."""
    table = Table("rows", "terms", "RMSE", "fit, s", "CPU s", "predict, s", "CPU s", "worker's peak, MB")
    with local_cluster(2, "1GB") as client:

        def measured(function):
            def cpu():
                return time.process_time() + sum(seconds for seconds, _ in client.run(usage).values())

            start = cpu()
            seconds, result = once(function)
            return result, seconds, cpu() - start

        for rows in (100_000, *sizes):
            with tempfile.TemporaryDirectory() as folder:
                X, y = (
                    zarr.create_array(f"{folder}/{name}", shape=(rows, *shape), chunks=(100_000, *shape), dtype="f4")
                    for name, shape in (("X", (10,)), ("y", ()))
                )
                for start in range(0, rows, 100_000):
                    X[start : start + 100_000], y[start : start + 100_000] = make_friedman1(
                        100_000, noise=1, random_state=start
                    )
                model, *fit = measured(lambda X=X, y=y: SparseFourierRegressor().fit(X, y))
                values, *predict = measured(lambda model=model, X=X, folder=folder: model.predict(X, out=f"{folder}/p"))
                error = mean_squared_error(make_friedman1(100_000, random_state=0)[1], values[:100_000]) ** 0.5
            if rows in sizes:  # The first run only warms the workers up.
                peak = max(megabytes for _, megabytes in client.run(usage).values())
                table.row(rows, len(model.terms_), error, *fit, *predict, peak)


if __name__ == "__main__":
    given = options(__doc__, only="", splits=3)
    quick = given.quick

    def tables():
        for name, target in (("california_housing", "median_house_value"), ("bank_marketing", "y")):
            if given.data and (path := given.data / f"{name}.csv").exists():
                real_table(path, target, 1 if quick else given.splits)

    parts = {
        "bspline": lambda: on_bspline([20_000] if quick else [20_000, 400_000], quick),
        "friedman": lambda: friedman([10_000] if quick else [200, 10_000, 200_000], quick),
        "tables": tables,
        "scale": lambda: at_scale([400_000] if quick else [5_000_000, 20_000_000]),
    }
    SparseFourierRegressor().fit(*make_friedman1(100))
    for name in given.only.split(",") if given.only else parts:
        parts[name]()
