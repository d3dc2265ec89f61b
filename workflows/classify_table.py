"""Classifies the rows of a table, beside the commonest class and a tuned decision tree.

python workflows/classify_table.py [TABLE.csv TARGET]

The table may have text columns and blanks. Without one, scikit-learn's breast cancer table is used.
"""

import argparse

import numpy as np
import pyarrow as pa
from sklearn.datasets import load_breast_cancer
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier

import distkern as dk
from distkern.data import read_table


def example():
    data = load_breast_cancer()
    columns = dict(zip(data.feature_names.tolist(), data.data.T, strict=True))
    return pa.table({**columns, "diagnosis": data.target_names[data.target]}), "diagnosis"


def as_numbers(column):
    if pa.types.is_string(column.type):
        return OrdinalEncoder().fit_transform(column.to_numpy()[:, None])[:, 0]
    return column.to_numpy()


def main(table, target):
    table = table.filter(table[target].is_valid())
    X, y = table.drop_columns([target]), table[target].to_numpy()
    numbers = np.column_stack([as_numbers(column) for column in X.columns])
    train, test = train_test_split(np.arange(len(y)), test_size=0.25, random_state=0)
    model = dk.SparseFourierClassifier()
    tree = GridSearchCV(DecisionTreeClassifier(random_state=0), {"min_samples_leaf": [1, 5, 20, 100]}, cv=3)
    print(f"{'rate of right classes':<22}{'train':>8}{'test':>8}")
    for name, estimator, rows in (
        ("commonest class", DummyClassifier(), numbers.__getitem__),
        ("decision tree", tree, numbers.__getitem__),
        ("sparse Fourier", model, X.take),
    ):
        estimator.fit(rows(train), y[train])
        print(f"{name:<22}" + "".join(f"{estimator.score(rows(part), y[part]):8.4f}" for part in (train, test)))
    for group, share in list(model.interactions_.items())[:5]:
        print(f"{share:6.1%}", *map(repr, group))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", nargs="?")
    parser.add_argument("target", nargs="?")
    given = parser.parse_args()
    if given.table and not given.target:
        parser.error("name the target column after the table")
    main(*((read_table(given.table, text=[given.target]), given.target) if given.table else example()))
