"""A trial of each kernel estimator, against the exact solution for the float64 kernel."""

import numpy as np

import ridgekit as rk
from exact import EPSILON

from .arithmetic import exactly, inverse, root, solution
from .checks import check_fit, observe, require, require_within
from .oracle import DIRECT_FLOOR, Oracle, norm

# Enough for systems whose condition float64 can handle, and quicker at 400 rows.
BITS = 192


def draw_problem(draw, n):
    X, Y, model = draw.problem(n, draw.pick(1, 2, 3, 5, 47, 48), draw.pick(1, 2), {"weights"})
    kind = draw.choose("kernel", "rbf", "rbf", "laplacian", "polynomial", "linear")
    spread = X.var(axis=0).sum() if kind in ("rbf", "laplacian") else (X**2).sum(axis=1).mean()
    gamma = draw.choose("width", 0.05, 1, 10) / (spread ** (0.5 if kind == "laplacian" else 1) or 1)
    return X, Y, model, {"kernel": kind, "gamma": gamma}


def checked_kernel(X, Z, kernel, gamma):
    found = rk.kernel_matrix(X, Z, kernel=kernel, gamma=gamma)
    x, z = X[:20, None].astype(np.longdouble), Z.astype(np.longdouble)
    if kernel in ("rbf", "laplacian"):
        expected, size = np.exp(-gamma * (abs(x - z) ** (1 + (kernel == "rbf"))).sum(axis=2)), 1
    else:
        expected, size = (x * z).sum(axis=2), abs(x * z).sum(axis=2)
        if kernel == "polynomial":
            expected, size = (gamma * expected + 1) ** 3, (gamma * size + 1) ** 3
    require_within(found[:20] - expected, 100 * EPSILON * size, "kernel_matrix")
    return found


def dual_system(K, alpha, weights, fit_intercept):
    """K + αM⁻¹, bordered for an intercept; the bound; and whether alpha clearly registers."""
    n = len(K)
    system = exactly(np.pad(K, (0, int(fit_intercept)), constant_values=1))
    system[n:, n:] = 0.0
    system[range(n), range(n)] += alpha / exactly(weights)
    bound = max(DIRECT_FLOOR, 10 * EPSILON * np.linalg.cond(K + np.diag(alpha / weights)))
    values = np.linalg.eigvalsh(K * np.sqrt(np.outer(weights, weights))) + alpha
    return system, bound, values[0] > 1e3 * n * EPSILON * values[-1]


def kernel_ridge(draw, sizes=(2, 5, 13, 33, 65)):
    X, Y, model, kernel = draw_problem(draw, draw.pick(*sizes))
    alpha, weights = draw.alpha(), model.get("sample_weight", np.ones(len(X)))
    estimator = rk.KernelRidge(alpha, fit_intercept=model["fit_intercept"], **kernel)
    _, warned = observe(estimator.fit, X, Y, model.get("sample_weight"))
    draw.notes.append(estimator.solver_)
    used = weights > 0
    K = checked_kernel(X[used], X[used], **kernel)
    require(not estimator.dual_coef_[~used].any(), "a row of zero weight has a coefficient")
    system, bound, is_regular = dual_system(K, alpha, weights[used], model["fit_intercept"])
    require(not (warned and is_regular), "rank flag is false")
    if alpha == 0 and len(np.unique(X[used], axis=0)) < len(K):
        require(warned, "rank flag missing")
    if warned or bound > 1:
        return
    exact = solution(system, np.pad(Y[used], ((0, len(system) - len(K)), (0, 0))), BITS)
    dual = exact[: len(K)].astype(float)
    # One row leaves nothing to fit beside an intercept, and so no size to compare with.
    allowed = bound * norm(dual) if len(K) > 1 else bound * norm(Y) / float(system[0, 0])
    require_within(norm(estimator.dual_coef_[used] - dual), allowed, "dual_coef_")
    error = estimator.predict(X[used]) - (Y[used] - alpha / weights[used, None] * dual)
    require_within(norm(error), norm(K) * allowed + bound * norm(Y), "predictions")


def kernel_ridge_large(draw):
    """Around the 400 rows from which a low-rank factor is tried."""
    kernel_ridge(draw, (399, 400, 440))


def kernel_ridge_on_centres(draw):
    """The coefficient penalty and Nyström's fit are linear fits with the kernel as the design."""
    X, Y, model, kernel = draw_problem(draw, draw.pick(8, 20))
    penalty, alpha = draw.choose("penalty", "function", "coefficients"), draw.alpha()
    n_centers = draw.choose("centres", 2, 5, *[None] * (penalty == "coefficients"))
    estimator = rk.KernelRidge(alpha, penalty=penalty, n_centers=n_centers, random_state=0)
    estimator.set_params(fit_intercept=model["fit_intercept"], **kernel)
    try:
        _, warned = observe(estimator.fit, X, Y, model.get("sample_weight"))
    except ValueError as error:
        # Centres on which the kernel is zero span no function.
        rows = np.flatnonzero(model.get("sample_weight", np.ones(len(X))))
        n_zero = (rk.kernel_matrix(X[rows], **kernel).diagonal() == 0).sum()
        if "not zero" not in str(error) or n_zero < min(n_centers, len(rows)):
            raise
        return
    draw.notes.append(estimator.solver_)
    centres = estimator.X_fit_
    if penalty == "function":
        model["prior_precision"], warned = rk.kernel_matrix(centres, **kernel), None
    oracle = Oracle(checked_kernel(X, centres, **kernel), Y, alpha, model)
    # The fit's kernel may round differently, so even an exact dependence need not be one there.
    if oracle.is_deficient is False:
        check_fit(oracle, estimator.dual_coef_, estimator.intercept_, warned)


def kernel_ridge_cv(draw):
    X, Y, model, kernel = draw_problem(draw, draw.pick(8, 13, 33))
    alphas, weights = (
        draw.magnitudes(4, draw.pick(2, 4, 5)),
        model.get("sample_weight", np.ones(len(X))),
    )
    used = weights > 0
    K, weights = checked_kernel(X[used], X[used], **kernel), weights[used]
    systems = [dual_system(K, alpha, weights, model["fit_intercept"]) for alpha in alphas]
    if len(K) < 3 or not all(is_regular for _, _, is_regular in systems):
        return
    search = rk.KernelRidgeCV(alphas, gammas=[kernel["gamma"]], kernel=kernel["kernel"])
    search.set_params(fit_intercept=model["fit_intercept"]).fit(X, Y, model.get("sample_weight"))
    for found, (system, bound, _) in zip(search.cv_errors_[0], systems, strict=True):
        block = inverse(system, BITS)[: len(K), : len(K)]
        errors = (block @ Y[used] / block.diagonal()[:, None]).astype(float)
        expected = root(np.average(errors**2, axis=0, weights=weights).mean())
        allowed = bound * (expected + abs(Y).max())
        require_within(root(found) - expected, allowed, "cv_errors_")
    require(search.alpha_ == alphas[search.cv_errors_[0].argmin()], "alpha_ is not the best")
