"""One small object of each public class, and the questions whose answers a later release must keep.

    python tests/stored.py tests/fixtures/<format>

Run on a release, that writes each object with its answers as a fixture.
"""

import operator
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

import ridgekit as rk


def table(rows, columns, seed):
    """Irregular values that no release of NumPy's generators can change."""
    counts = np.arange(rows * columns).reshape(rows, columns) + seed
    return (counts**3 * 7919 % 1009) / 256 - 2


X, NEW = table(24, 3, 1), table(4, 3, 500)
Y = X @ table(3, 2, 200) + table(24, 2, 300) / 4 + 3
WIDE, NEW_WIDE = table(6, 10, 2), table(4, 10, 600)
FRAME, NEW_FRAME = (pd.DataFrame(rows, columns=["a", "b", "c"]) for rows in (X, NEW))
SINGLE, NEW_SINGLE = X.astype(np.float32), NEW.astype(np.float32)
WEIGHTS, GROUPS = 1 + np.arange(24) % 3, np.array(["x", "y", "z"] * 8)
TIMES, CLASSES = np.arange(24) // 2, np.array(["low", "mid", "high"])[np.arange(24) % 3]
G, H = np.array([[2, 0.6], [0.6, 1]]), np.array([[1, -0.5], [-0.5, 2]])
GAPS = np.where(np.arange(48).reshape(24, 2) % 7 == 0, np.nan, Y)
y = Y[:, 0]


def ask(*attributes, **calls):
    return {name: operator.attrgetter(name) for name in attributes} | calls


def of_fit(new):
    return ask("coef", "intercept", "rank_deficient", "method", predict=lambda f: f.predict(new))


def of_posterior(new, *more):
    return of_fit(new) | ask(
        *("coef_std", "intercept_std", "effective_dof", "residual_dof", "rss", "noise_variance"),
        *("log_evidence", *more),
        covariance=lambda fit: fit.covariance(),
        predict_std=lambda fit: fit.predict_std(new),
        sample=lambda fit: fit.sample(3, np.random.Generator(np.random.PCG64(0))),
    )


def of_many(*more, **calls):
    errors = "coef_std", "intercept_std", "noise_variance", "rss", "residual_dof"
    return ask("coef", "intercept", "status", *errors, *more, **calls)


def of_linear(new, *more, **calls):
    return ask("coef_", "intercept_", *more, predict=lambda model: model.predict(new), **calls)


def of_kernel(*more):
    return ask(
        *("dual_coef_", "intercept_", "X_fit_", "solver_", *more),
        predict=lambda model: model.predict(NEW),
        std=lambda model: model.predict(NEW, return_std=True)[1],
        noisy_std=lambda model: model.predict(NEW, return_std=True, include_noise=True)[1],
    )


def posterior(*data, **model):
    return lambda: rk.posterior(*data, 0.5, fit_intercept=True, **model)


def kernel_ridge(targets, **parameters):
    model = rk.KernelRidge(0.3, kernel="rbf", fit_intercept=True, random_state=0, **parameters)
    return lambda: model.fit(X, targets, WEIGHTS)


def decayed_accumulator():
    rows = rk.Accumulator().update(X[:12], Y[:12])
    rows.decay(0.5)
    return rows.update(X[12:], Y[12:])


PANEL = FRAME.assign(firm=pd.Categorical(GROUPS))
SUMMARY = {"p_values": lambda fit: fit.to_frame().p_value.to_numpy()}
ERRORS = {"coef_std": lambda errors: rk.posterior(X, y, 0.5, errors=errors).coef_std}
SCORES = {"decision_function": lambda model: model.decision_function(NEW)}
RESUMED = {"resumed": lambda model: model.partial_fit(NEW, Y[:4]).coef_}

# For each name, how to make the object and what to ask of it.
OBJECTS = {
    "fit": (lambda: rk.solve(FRAME, Y, 0.5, fit_intercept=True), of_fit(NEW_FRAME)),
    "fit-float32": (lambda: rk.solve(SINGLE, y, 0.5), of_fit(NEW_SINGLE)),
    "fit-wide": (lambda: rk.solve(WIDE, Y[:6], 0.5, fit_intercept=True), of_fit(NEW_WIDE)),
    "fit-lasso": (lambda: rk.solve_lasso(sp.csr_array(X), y, 9.0), of_fit(NEW)),
    "fit-unobserved": (
        lambda: rk.solve(X, Y * [1, np.nan], 0.5, nan_policy="omit"),
        of_fit(NEW),
    ),
    "posterior": (posterior(X, Y, sample_weight=WEIGHTS), of_posterior(NEW)),
    "posterior-vector": (posterior(FRAME, y), of_posterior(NEW_FRAME)),
    "posterior-gaps": (posterior(X, GAPS, nan_policy="omit"), of_posterior(NEW)),
    "posterior-wide": (posterior(WIDE, Y[:6]), of_posterior(NEW_WIDE)),
    "posterior-kronecker": (
        posterior(X, Y, noise_precision=G, prior_target_precision=H),
        of_posterior(NEW),
    ),
    "posterior-coupled": (
        posterior(X, Y, noise_precision=WEIGHTS[:, None, None] * np.eye(2) + G),
        of_posterior(NEW),
    ),
    "best-posterior": (
        lambda: rk.maximize_evidence(X, Y, fit_intercept=True),
        of_posterior(NEW, "alpha", "noise_precision"),
    ),
    "cross-validation": (
        lambda: rk.cross_validate(X, Y, [0.1, 1, 10], cv=3),
        ask("alphas", "errors", "best_alpha", "best_alpha_per_target"),
    ),
    "path": (lambda: rk.solve_path(X, Y, [0.1, 1]), of_many(predict=lambda f: f.predict(NEW))),
    "batch": (
        lambda: rk.solve_batch(X.reshape(2, 12, 3), y.reshape(2, 12), 0.5, return_std=True),
        of_many(predict=lambda fits: fits.predict(NEW)),
    ),
    "groups": (
        lambda: rk.solve_groups(FRAME, Y, GROUPS, 0.5, fit_intercept=True, return_std=True),
        of_many("groups", predict=lambda fits: fits.predict(NEW_FRAME, GROUPS[:4])),
    ),
    "rolling": (
        lambda: rk.solve_rolling(X, y, 5, 0.5, groups=GROUPS, return_std=True),
        of_many(predict=lambda fits: fits.predict(X, lag=1)),
    ),
    "rolling-times": (
        lambda: rk.solve_rolling(X, y, 4, 0.5, times=TIMES, min_periods=3),
        of_many(predict=lambda fits: fits.predict(X, lag=1)),
    ),
    "accumulator": (
        lambda: rk.Accumulator().update(FRAME, Y, WEIGHTS),
        ask(
            "n_samples",
            coef_std=lambda rows: rows.posterior(0.5, fit_intercept=True).coef_std,
            updated=lambda rows: rows.update(NEW_FRAME, Y[:4]).solve(0.5).coef,
        ),
    ),
    "LinearRegression": (
        lambda: rk.LinearRegression().fit(FRAME, Y),
        of_linear(NEW_FRAME, "rank_", "singular_", "feature_names_in_"),
    ),
    "Ridge": (lambda: rk.Ridge(0.5).fit(X, Y), of_linear(NEW, "solver_", "n_iter_", **RESUMED)),
    "Ridge-float32": (lambda: rk.Ridge(0.5).fit(SINGLE, y), of_linear(NEW_SINGLE)),
    "Ridge-partial": (lambda: rk.Ridge(0.5).partial_fit(X, Y), of_linear(NEW, **RESUMED)),
    "Ridge-wide": (lambda: rk.Ridge(0.5).fit(WIDE, y[:6]), of_linear(NEW_WIDE)),
    "RidgeCV": (
        lambda: rk.RidgeCV(alpha_per_target=True, store_cv_results=True).fit(X, Y),
        of_linear(NEW, "alpha_", "best_score_", "cv_results_"),
    ),
    "RidgeClassifier": (
        lambda: rk.RidgeClassifier().fit(X, CLASSES),
        of_linear(NEW, "classes_", **SCORES),
    ),
    "RidgeClassifier-multilabel": (
        lambda: rk.RidgeClassifier().fit(X, (Y > 3).astype(int)),
        of_linear(NEW, "classes_", **SCORES),
    ),
    "RidgeClassifierCV": (
        lambda: rk.RidgeClassifierCV(cv=2).fit(X, CLASSES),
        of_linear(NEW, "classes_", "alpha_", "best_score_", **SCORES),
    ),
    "Lasso": (lambda: rk.Lasso(0.2).fit(X, y), of_linear(NEW, "n_iter_", "dual_gap_")),
    "ElasticNet": (lambda: rk.ElasticNet(0.2).fit(X, Y), of_linear(NEW, "n_iter_", "dual_gap_")),
    "KernelRidge": (kernel_ridge(y), of_kernel()),
    "KernelRidge-tied": (
        kernel_ridge(Y, noise_precision=G, prior_target_precision=H),
        of_kernel(),
    ),
    "KernelRidge-coefficients": (kernel_ridge(Y, penalty="coefficients"), of_kernel()),
    "KernelRidge-nystroem": (kernel_ridge(Y, n_centers=8), of_kernel()),
    "KernelRidge-nystroem-coefficients": (
        kernel_ridge(y, n_centers=8, penalty="coefficients"),
        of_kernel(),
    ),
    "KernelRidgeCV": (
        lambda: rk.KernelRidgeCV(gammas=[0.1, 1]).fit(X, y),
        of_kernel("alpha_", "gamma_", "cv_errors_", "best_score_"),
    ),
    "posterior-clustered": (
        posterior(PANEL, y, errors=rk.Clustered(TIMES)),
        ask("coef", "coef_std", "r_squared", "feature_names", **SUMMARY),
    ),
    "posterior-newey-west": (
        posterior(X, Y, errors=rk.NeweyWest(2)),
        ask("coef_std", "intercept_std", predict_std=lambda fit: fit.predict_std(NEW)),
    ),
    "posterior-correlated": (
        posterior(X, Y, sample_covariance=rk.AR1(0.5)),
        of_posterior(NEW, "noise_covariance", "n_samples"),
    ),
    "posterior-penalties": (
        lambda: rk.maximize_evidence(PANEL, y, penalties=["firm", rk.Penalty(["a", "b"])]),
        of_posterior(PANEL[:4], "alpha", "penalty_dof"),
    ),
    "pooled-groups": (
        lambda: rk.pool_groups(X, y, TIMES // 2, varying=[0], fit_intercept=True),
        ask("coef", "coef_std", "between_covariance", new=lambda f: f.predict(NEW, [0, 1, 9, 9])),
    ),
    "pooled": (
        lambda: rk.pool_groups(X, y, TIMES // 2, varying=[0], fit_intercept=True).pooled,
        ask("coef", "intercept", "coef_std", "intercept_std", "noise_variance"),
    ),
    "rolling-halflife": (
        lambda: rk.solve_rolling(X, y, None, 0.5, halflife=6, return_std=True),
        of_many(predict=lambda fits: fits.predict(X, lag=1)),
    ),
    "accumulator-decayed": (
        decayed_accumulator,
        ask("n_samples", updated=lambda rows: rows.update(NEW, Y[:4]).solve(0.5).coef),
    ),
    "system": (
        lambda: rk.factorize(X, 0.5, sample_weight=WEIGHTS, fit_intercept=True),
        ask("leverage", coef=lambda system: system.solve(Y).coef),
    ),
    "AR1": (
        lambda: rk.AR1(0.5),
        ask(coef=lambda covariance: rk.solve(X, y, 0.5, sample_covariance=covariance).coef),
    ),
    "Clustered": (lambda: rk.Clustered(TIMES, GROUPS), ERRORS),
    "NeweyWest": (lambda: rk.NeweyWest(2), ERRORS),
    "Penalty": (
        lambda: rk.Penalty([0, 1], H),
        ask("columns", "matrix"),
    ),
    "BandedRidgeCV": (
        lambda: rk.BandedRidgeCV([0, 0, 1], candidates=[[0.5, 0.5], [0.9, 0.1]]).fit(X, Y),
        of_linear(NEW, "alphas_"),
    ),
    "BayesianRidge": (
        lambda: rk.BayesianRidge().fit(X, y),
        of_linear(NEW, "alpha_", "sigma_", std=lambda model: model.predict(NEW, True)[1]),
    ),
    "LassoCV": (lambda: rk.LassoCV(alphas=4).fit(X, y), of_linear(NEW, "alpha_", "mse_path_")),
    "ElasticNetCV": (
        lambda: rk.ElasticNetCV(alphas=4).fit(X, y),
        of_linear(NEW, "alpha_", "l1_ratio_", "mse_path_"),
    ),
}
# Only an object of format 1 answers these, since it takes its targets' noise to be independent.
REFUSED = {"posterior-gaps": {"covariance", "sample"}}


def write(folder):
    folder.mkdir(parents=True)
    for name, (make, questions) in OBJECTS.items():
        stored = pickle.dumps(make(), 4)
        asked = [question for question in questions if question not in REFUSED.get(name, ())]
        answers = {question: questions[question](pickle.loads(stored)) for question in asked}
        (folder / f"{name}.pickle").write_bytes(pickle.dumps((stored, answers), 4))
    decayed_accumulator().save(folder / "accumulator-decayed.npz")


if __name__ == "__main__":
    warnings.simplefilter("error")
    write(Path(sys.argv[1]))
