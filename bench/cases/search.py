"""Paths and cross-validation."""

from functools import partial

import numpy as np
from sklearn import linear_model

import data
import ridgekit as rk
from case import Case, Race, against_itself

ALPHAS = np.geomspace(1e-2, 1e4, 20)
SMALL_ALPHAS = np.geomspace(1e-6, 1e3, 20)


def eigh_path(X, Y, alphas):
    is_tall, columns = len(X) >= X.shape[1], Y.reshape(len(Y), -1)
    values, vectors = np.linalg.eigh(X.T @ X if is_tall else X @ X.T)
    along = vectors.T @ (X.T @ columns if is_tall else columns)
    solved = (along.T / (values + alphas[:, None, None])).reshape(-1, len(values)) @ vectors.T
    coef = (solved if is_tall else solved @ X).reshape(len(alphas), -1, X.shape[1])
    return coef.swapaxes(1, 2) if Y.ndim > 1 else coef[:, 0]


def eigh_leave_one_out(X, Y, alphas):
    is_tall, Y = len(X) > X.shape[1], Y.reshape(len(Y), -1)
    values, vectors = np.linalg.eigh(X.T @ X if is_tall else X @ X.T)
    basis, variances = X @ vectors if is_tall else vectors, 1 / (values[:, None] + alphas)
    shrunk = variances[:, :, None] * (basis.T @ Y)[:, None]
    residuals = (basis @ shrunk.reshape(len(values), -1)).reshape(len(X), len(alphas), -1)
    divisors = basis**2 @ variances
    if is_tall:
        residuals -= Y[:, None]
        divisors -= 1
    residuals /= divisors[..., None]
    return np.einsum("iat,iat->at", residuals, residuals) / len(X)


def eigh_folds(X, Y, alphas, folds=5):
    """Each training set's products come from those of all the rows."""
    is_tall, Y, errors = len(X) > X.shape[1], Y.reshape(len(Y), -1), 0
    tests = [slice(rows[0], rows[-1] + 1) for rows in np.array_split(np.arange(len(X)), folds)]
    if is_tall:
        grams, crosses = ([X[test].T @ other[test] for test in tests] for other in (X, Y))
        gram, cross = sum(grams), sum(crosses)
    else:
        kernel = X @ X.T
    for fold, test in enumerate(tests):
        if is_tall:
            own, right, new = gram - grams[fold], cross - crosses[fold], X[test]
        else:
            train = np.delete(np.arange(len(X)), test)
            own, right, new = kernel[train][:, train], Y[train], kernel[test, train]
        values, vectors = np.linalg.eigh(own)
        shrunk = (vectors.T @ right)[:, None] / (values[:, None] + alphas)[..., None]
        fitted = np.linalg.multi_dot([new, vectors, shrunk.reshape(len(values), -1)])
        residuals = fitted.reshape(len(new), len(alphas), -1) - Y[test, None]
        errors += np.einsum("iat,iat->at", residuals, residuals)
    return errors / len(X)


def searching(ours, peer):
    def build(rng, n, p, k=1, dtype="float64", decay=1.0):
        X, Y = data.regression(rng, n, p, k, dtype, decay=decay)
        alphas = SMALL_ALPHAS if decay > 1 else ALPHAS
        return Race(
            lambda: ours(X, Y, alphas),
            {"NumPy eigh": lambda: peer(X, Y, alphas.astype(dtype))},
            tolerance=1e-4 if decay > 1 else None,
        )

    return build


path = searching(lambda *problem: rk.solve_path(*problem).coef, eigh_path)
leave_one_out = searching(lambda *problem: rk.cross_validate(*problem).errors, eigh_leave_one_out)
folds = searching(lambda *problem: rk.cross_validate(*problem, cv=5).errors, eigh_folds)


def ridge_cv(rng, n, p, k=1, dtype="float64", cv=None):
    X, Y = data.regression(rng, n, p, k, dtype)
    theirs = linear_model.RidgeCV(ALPHAS, cv=cv)
    return Race(
        # Near ties fall either way in float32, but their scores agree.
        lambda: rk.RidgeCV(ALPHAS, cv=cv).fit(X, Y).best_score_,
        {"scikit-learn": lambda: theirs.fit(X, Y).best_score_},
        tolerance=1e-3 if dtype == "float32" else None,
    )


def alpha_for_each(rng, n, p, k, scoring=None):
    import himalaya.kernel_ridge
    import himalaya.scoring

    (X, Y), alphas = data.regression(rng, n, p, k, "float32"), np.geomspace(1, 1e7, 15)
    score = himalaya.scoring.l2_neg_loss if scoring else himalaya.scoring.r2_score
    peer = himalaya.kernel_ridge.KernelRidgeCV(
        alphas, cv=5, fit_intercept=True, solver_params={"score_func": score}
    )
    ours = rk.RidgeCV(alphas, cv=5, alpha_per_target=True, scoring=scoring)
    return Race(
        # Near ties fall either way in float32, so the choices are compared on average.
        lambda: np.log(ours.fit(X, Y).alpha_).mean(),
        {"himalaya": lambda: np.log(peer.fit(X, Y).best_alphas_).mean()},
        tolerance=1e-3,
    )


def levels_seen_once(rng, n, p):
    levels = rng.permutation(np.r_[np.arange(p), rng.integers(p // 2, size=n - p)])
    X, y = np.eye(p)[levels], rng.standard_normal(p)[levels] + rng.standard_normal(n)
    return Race(
        lambda: rk.RidgeCV(SMALL_ALPHAS).fit(X, y).coef_,
        {"scikit-learn": lambda: linear_model.RidgeCV(SMALL_ALPHAS).fit(X, y).coef_},
    )


def named_scorer(rng, n, p, k, scoring, cv=None):
    X, Y = data.regression(rng, n, p, k)
    return against_itself(
        lambda: rk.RidgeCV(ALPHAS, cv=cv, scoring=scoring).fit(X, Y),
        "the default score",
        lambda: rk.RidgeCV(ALPHAS, cv=cv).fit(X, Y),
    )


def classifier_by_folds(rng, n, p, classes):
    X, Y = data.regression(rng, n, p, classes)
    labels = Y.argmax(axis=1)
    return against_itself(
        lambda: rk.RidgeClassifierCV(ALPHAS, cv=5).fit(X, labels),
        "RidgeCV",
        lambda: rk.RidgeCV(ALPHAS, cv=5).fit(X, Y),
    )


def path_beside_solve(rng, n, p, alphas):
    (X, y), grid = data.regression(rng, n, p), np.geomspace(1, 1e5, alphas)
    return against_itself(
        lambda: rk.solve_path(X, y, grid).coef[0],
        "one solve",
        lambda: rk.solve(X, y, 1.0).coef,
        same_answer=True,
    )


LOO, FOLDS = "cross_validate, leave-one-out,", "cross_validate, 5 folds,"
EACH = "RidgeCV, 5 folds, an alpha for each target, float32"
CASES = [
    Case("solve_path", path, n=100, p=10),
    Case("solve_path", path, n=10_000, p=200, decay=4.0, target=0.5),
    Case("solve_path", path, n=5_000, p=500, k=20),
    Case("solve_path", path, n=300, p=10_000),
    Case(LOO, leave_one_out, n=100, p=10),
    Case(LOO, leave_one_out, n=300_000, p=10),
    Case(LOO, leave_one_out, n=1_010, p=1_000, target=1.2),
    Case(LOO, leave_one_out, n=10_000, p=200, decay=4.0, target=1),
    Case(LOO, leave_one_out, n=20_000, p=300, dtype="float32", target=1.2),
    Case(LOO, leave_one_out, n=500, p=5_000),
    Case(LOO, leave_one_out, n=2_000, p=100, k=300),
    Case(FOLDS, folds, n=200, p=10),
    Case(FOLDS, folds, n=50_000, p=100),
    Case(FOLDS, folds, n=20_000, p=300, k=50),
    Case(FOLDS, folds, n=500, p=5_000),
    Case(FOLDS, folds, n=3_000, p=300, k=300, dtype="float32"),
    Case("RidgeCV", ridge_cv, n=400, p=10),
    Case("RidgeCV", ridge_cv, n=20_000, p=300, k=50, target=4, headline="Choosing alpha"),
    Case("RidgeCV", ridge_cv, n=500, p=600),
    Case("RidgeCV", ridge_cv, n=500, p=5_000, dtype="float32"),
    Case("RidgeCV, 5 folds,", partial(ridge_cv, cv=5), n=3_000, p=100, k=10),
    Case("RidgeCV, half the levels seen once, one-hot", levels_seen_once, n=5_000, p=200, target=3),
    Case(
        EACH,
        alpha_for_each,
        n=2_000,
        p=3_000,
        k=5_000,
        target=3,
        megabytes=600,
        headline="Thousands of targets",
    ),
    Case(EACH, alpha_for_each, n=800, p=1_200, k=1_500, scoring="neg_mean_squared_error", target=3),
    *(
        Case(title, partial(named_scorer, cv=cv), n=20_000, p=300, k=3, scoring=name, at_most=1.5)
        for title, cv in [("RidgeCV", None), ("RidgeCV, 5 folds,", 5)]
        for name in ("neg_mean_absolute_error", "correlation")
    ),
    Case(
        "RidgeClassifierCV, 5 folds,", classifier_by_folds, n=20_000, p=300, classes=3, at_most=1.5
    ),
    Case("solve_path", path_beside_solve, n=20_000, p=300, alphas=100, at_most=2),
]
