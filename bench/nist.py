"""Prints the correct digits of each library on NIST's linear regression sets, as a table."""

import argparse
import os
import sys
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression, Ridge

import ridgekit as rk

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import exact


def with_ones(X, intercept):
    return np.column_stack([X, np.ones(len(X))]) if intercept else X


def from_estimator(estimator, X, y, intercept):
    estimator.set_params(fit_intercept=intercept).fit(X, y)
    return np.append(estimator.coef_, [estimator.intercept_] * intercept)


# Each gives the slopes, then the intercept if there is one, with the library's default settings.
PEERS = {
    "`LinearRegression`": lambda *problem: from_estimator(LinearRegression(), *problem),
    "`Ridge(0)`": lambda *problem: from_estimator(Ridge(0), *problem),
    "`lstsq`": lambda X, y, intercept: np.linalg.lstsq(with_ones(X, intercept), y, rcond=None)[0],
    "`OLS`": lambda X, y, intercept: sm.OLS(y, with_ones(X, intercept)).fit().params,
}


def print_row(*cells):
    print("|", " | ".join(cells), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data",
        nargs="?",
        type=Path,
        default=os.environ.get("RIDGEKIT_DATA"),
        help="the folder that holds nist/nist.json (default: $RIDGEKIT_DATA)",
    )
    folder = parser.parse_args().data
    if folder is None:
        parser.error("give the folder of reference data sets, or set RIDGEKIT_DATA")
    print_row("Set", "ridgekit", *PEERS, "ridgekit's method")
    print_row("---", *["---:"] * (1 + len(PEERS)), "---")
    for name, (X, y, entry) in exact.nist_sets(folder).items():
        intercept = entry["intercept"]
        expected = exact.minimiser(X, y, 0, fit_intercept=intercept)[:, 0]
        fit = rk.solve(X, y, 0, fit_intercept=intercept)
        answers = [np.append(fit.coef, [fit.intercept] * intercept)]
        with warnings.catch_warnings(action="ignore"):
            answers += [peer(X, y, intercept) for peer in PEERS.values()]
        digits = [max(0.0, exact.correct_digits(answer, expected)) for answer in answers]
        print_row(name, *(f"{value:.1f}" for value in digits), f"`{fit.method}`")
    libraries = ("scikit-learn", "numpy", "statsmodels")
    print("\n" + ", ".join(f"{library} {version(library)}" for library in libraries))


if __name__ == "__main__":
    main()
