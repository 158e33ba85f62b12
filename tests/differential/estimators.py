"""A trial of each linear estimator."""

import numpy as np

import ridgekit as rk

from .arithmetic import root
from .checks import check_fit, check_flag, held_out_errors, observe, require, require_within
from .functions import can_validate, check_lasso, draw_splits, largest_slope, small_shape
from .generate import PRIORS
from .oracle import Oracle, norm

RIDGE_OPTIONS = PRIORS | {"weights", "noise"}
# A duality gap of tol ‖y‖² bounds the violation of the optimality conditions by its root.
GAP, VIOLATION = 1e-10, 1e-5


def parameters_of(model):
    parameters = {name: value for name, value in model.items() if name != "sample_weight"}
    if "prior_mean" in parameters:
        mean = parameters.pop("prior_mean").T
        parameters["prior_coef"] = mean[0] if len(mean) == 1 else mean
    return parameters


def fitted(draw, estimator, X, Y, model, is_deficient=None):
    """The coefficients (p, k) and intercepts, once the predictions are seen to follow from them."""
    y = Y[:, 0] if Y.ndim == 2 and Y.shape[1] == 1 else Y
    stored = draw.stored(X)
    warned = observe(estimator.fit, stored, y, sample_weight=model.get("sample_weight"))[1]
    check_flag(warned, is_deficient)
    coef, intercept = np.atleast_2d(estimator.coef_).T, estimator.intercept_
    found = getattr(estimator, "decision_function", estimator.predict)(stored).reshape(len(X), -1)
    allowed = (X.shape[1] + 2) * np.finfo(coef.dtype).eps * (abs(X) @ abs(coef) + abs(intercept))
    require_within(found - (X.astype(np.longdouble) @ coef + intercept), allowed, "predictions")
    return coef, intercept


def linear_regression(draw):
    X, Y, model = draw.problem(*small_shape(draw), {"weights"})
    positive, oracle = draw.maybe("positive", 0.3), Oracle(X, Y, 0.0, model)
    fit = fitted(draw, rk.LinearRegression(positive=positive, **parameters_of(model)), X, Y, model)
    if positive:
        check_lasso(oracle, *fit, 0.0, True, 2e-8)
    else:
        check_fit(oracle, *fit)


def ridge(draw):
    X, Y, model = draw.problem(*small_shape(draw), RIDGE_OPTIONS)
    alpha = draw.alpha_per_target(Y.shape[1])
    route, oracle = (
        draw.choose("route", "fit", "fit", "positive", "partial_fit"),
        Oracle(X, Y, alpha, model),
    )
    estimator = rk.Ridge(alpha, positive=route == "positive", **parameters_of(model))
    if route == "partial_fit":
        weights, y = model.get("sample_weight", np.ones(len(X))), Y[:, 0] if Y.shape[1] == 1 else Y
        for rows in np.array_split(np.arange(len(X)), min(len(X), 3)):
            if weights[rows].any():
                observe(estimator.partial_fit, draw.stored(X[rows]), y[rows], weights[rows])
        check_fit(oracle, np.atleast_2d(estimator.coef_).T, estimator.intercept_)
    elif route == "positive":
        check_lasso(oracle, *fitted(draw, estimator, X, Y, model), 0.0, True, 2e-8)
    else:
        is_reported = oracle.is_deficient if np.all(alpha > 0) else False
        check_fit(oracle, *fitted(draw, estimator, X, Y, model, is_reported))


def check_choice(X, Y, alphas, chosen, model, splits):
    """No other alpha may be clearly better."""
    results = [held_out_errors(X, Y, alpha, model, splits)[:2] for alpha in alphas]
    errors, slacks = np.array([[norm(values) for values in result] for result in results]).T
    i = list(alphas).index(chosen)
    require(errors[i] - slacks[i] <= (errors + slacks).min(), "alpha_ is not the best")
    return errors[i], slacks[i]


def ridge_cv(draw):
    n, k = draw.pick(4, 7, 12), draw.pick(1, 2)
    X, Y, model = draw.problem(n, draw.pick(1, 3, 8), k, RIDGE_OPTIONS - {"weights"})
    alphas, (cv, splits) = draw.magnitudes(draw.pick(2, 6), 3), draw_splits(draw, n)
    # The mean of the folds' scores is the pooled error only if they are of one size.
    is_pooled = len({len(test) for _, test in splits}) == 1
    scoring = None if cv is None else "neg_mean_squared_error"
    estimator = rk.RidgeCV(alphas, cv=cv, scoring=scoring, **parameters_of(model))
    fit = fitted(draw, estimator, X, Y, model)
    check_fit(Oracle(X, Y, estimator.alpha_, model), *fit)
    if is_pooled and "float32" not in draw.notes:
        error, slack = check_choice(X, Y, alphas, estimator.alpha_, model, splits)
        require_within(root(-estimator.best_score_ * k) - error, slack, "best_score_")


def classifiers(draw):
    n, n_classes = draw.pick(6, 12), draw.pick(2, 3)
    X, _, model = draw.problem(n, draw.pick(1, 3, 8), 1, {"weights"})
    labels = draw.rng.permutation(n) % n_classes
    Y = (2 * np.eye(n_classes)[labels] - 1)[:, int(n_classes == 2) :]
    splits = [(np.delete(np.arange(n), i), [i]) for i in range(n)]
    if can_validate(X, Y, model, splits) and draw.maybe("search", 0.3):
        alphas = draw.magnitudes(3, 2)
        estimator = rk.RidgeClassifierCV(alphas, **parameters_of(model))
        fit, alpha = fitted(draw, estimator, X, labels, model), estimator.alpha_
        check_choice(X, Y, alphas, alpha, model, splits)
    else:
        alpha = draw.alpha()
        fit = fitted(draw, rk.RidgeClassifier(alpha, **parameters_of(model)), X, labels, model)
    check_fit(Oracle(X, Y, alpha, model), *fit)


def elastic_net(draw):
    X, Y, model = draw.problem(*small_shape(draw), {"weights"})
    total, ratio = model.get("sample_weight", np.ones(len(X))).sum(), draw.choose("ratio", 1, 0.5)
    strength = largest_slope(X, Y, model) * draw.choose("l1", 1e-5, 1e-2, 0.3) / (2 * total)
    parameters = {"positive": draw.maybe("positive", 0.3), "tol": GAP, "max_iter": 10_000}
    parameters |= parameters_of(model)
    if ratio == 1:
        estimator = rk.Lasso(strength, **parameters)
    else:
        estimator = rk.ElasticNet(strength, l1_ratio=ratio, **parameters)
    oracle = Oracle(X, Y, total * strength * (1 - ratio), model)
    fit = fitted(draw, estimator, X, Y, model)
    check_lasso(oracle, *fit, 2 * total * strength * ratio, parameters["positive"], VIOLATION)
