"""Ridge regression and classification with alpha chosen by cross-validation."""

from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike
from sklearn import linear_model

from .._input import Array, Floats, PriorArguments
from ._linear import (
    CLASS_WEIGHT,
    PRIOR_RULES,
    LinearClassifier,
    LinearModel,
    LinearRegressor,
    read_prior,
)
from ._ridge import Ridge, RidgeClassifier
from ._rules import FLAG, NONE, Rule, one_of
from ._scorers import KnownScores, Score
from ._search import REGRESSION_SCORING, SEARCH_RULES, RidgeSearch


class RidgeCV(LinearRegressor, RidgeSearch, linear_model.RidgeCV):  # type: ignore[misc]
    """`Ridge` at the best of `alphas`. Where several are equally good, the first is the best.

    Parameters
    ----------
    alphas : (n_alphas,)
    cv : None, int, splitter or iterable of (train, test)
        None is exact leave-one-out.
    scoring : str, callable or None
        By default, the weighted squared error for leave-one-out and the mean R² for folds.
        Beside scikit-learn's names, "correlation" is Pearson's, for each target. It is weighted,
        and 0 where either side is constant.
    store_cv_results : bool
        Whether to keep `cv_results_`; leave-one-out only.
    alpha_per_target : bool
        Whether each target chooses its own alpha, with folds too. Tied targets are scored with all
        of them at one alpha, so the combination chosen was not itself scored.
    fit_intercept, prior_coef, prior_precision, prior_target_precision, noise_precision
        As for `Ridge`.
    gcv_mode
        Accepted, and without effect.

    Attributes
    ----------
    alpha_, best_score_ : float, or (n_targets,) with `alpha_per_target`
    cv_results_ : (n_samples, n_alphas), or (n_samples, n_targets, n_alphas) for a 2-D y
        Weighted squared errors, or with `scoring` the held-out predictions.
    coef_, intercept_, n_features_in_, feature_names_in_

    Notes
    -----
    - R², the correlation, and the squared, root squared and absolute errors are scored in the core,
      for all targets at once. A callable is called for each fold and alpha, and with
      `alpha_per_target` for each target.
    - Splitters and scorers receive arrays, even if X was a frame. On a fold, a scorer receives a
      `Ridge` with that fold's coefficients. Under leave-one-out, and in `BandedRidgeCV` and
      `KernelRidgeCV`, it receives a stand-in whose `predict` gives the held-out values.
    - Unlike in scikit-learn, a row of zero weight can be scored under leave-one-out, a test fold
      with no weight is left out of the mean, and `best_score_` is a scalar for one target. A fold
      that cannot be fitted, and an exception in a scorer, are raised and not turned into NaN.
      Under "r2" and "explained_variance", a target that is constant on a fold scores 0, or 1
      without error, however its mean rounds.
    """

    _default_scoring = "r2"
    _rules: ClassVar[dict[str, Rule]] = {
        **SEARCH_RULES,
        **PRIOR_RULES,
        "scoring": REGRESSION_SCORING,
        "alpha_per_target": FLAG,
        "gcv_mode": one_of("auto", "svd", "eigen") | NONE,
    }

    def __init__(
        self,
        alphas: ArrayLike = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        prior_coef: ArrayLike | None = None,
        prior_precision: ArrayLike | None = None,
        prior_target_precision: ArrayLike | None = None,
        noise_precision: ArrayLike | None = None,
    ) -> None:
        super().__init__(
            alphas,
            fit_intercept=fit_intercept,
            scoring=scoring,
            cv=cv,
            gcv_mode=gcv_mode,
            store_cv_results=store_cv_results,
            alpha_per_target=alpha_per_target,
        )
        self.prior_coef = prior_coef
        self.prior_precision = prior_precision
        self.prior_target_precision = prior_target_precision
        self.noise_precision = noise_precision

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None, **params: Any) -> Self:
        """Choose alpha and fit. With metadata routing, `params` go to the splitter and scorer."""

        def search(x: Any, targets: Array, weights: Array | None) -> None:
            self._search(x, targets, targets, weights, params, self.alpha_per_target)

        self._with_rows(search, X, y, sample_weight)
        return self

    def _read_prior(self, p: int, k: int) -> PriorArguments:
        return read_prior(self, p, k)

    def _at_alpha(self, alpha: float) -> LinearModel:
        return Ridge(alpha, fit_intercept=self.fit_intercept)


class RidgeClassifierCV(LinearClassifier, RidgeSearch, linear_model.RidgeClassifierCV):  # type: ignore[misc]
    """`RidgeClassifier` at the best of `alphas`.

    Parameters
    ----------
    scoring : str, callable or None
        By default, the indicators' squared error for leave-one-out and the accuracy for folds.
        Names that rank rows, such as "roc_auc", round the decision values to 12 decimals.
    class_weight
        As for `RidgeClassifier`. It weights the scores too.
    alphas, fit_intercept, cv, store_cv_results
        As for `RidgeCV`. A number of folds is stratified.

    Attributes
    ----------
    classes_, coef_, intercept_
        As for `RidgeClassifier`.
    alpha_, best_score_, cv_results_, n_features_in_, feature_names_in_
        As for `RidgeCV`.
    """

    _default_scoring = "accuracy"
    _rules: ClassVar[dict[str, Rule]] = SEARCH_RULES | {"class_weight": CLASS_WEIGHT}

    # scikit-learn 1.6 has other defaults.
    def __init__(
        self,
        alphas: ArrayLike = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        class_weight: Any = None,
        store_cv_results: bool = False,
    ) -> None:
        super().__init__(
            alphas,
            fit_intercept=fit_intercept,
            scoring=scoring,
            cv=cv,
            class_weight=class_weight,
            store_cv_results=store_cv_results,
        )

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None, **params: Any) -> Self:
        """Choose alpha and fit. With metadata routing, `params` go to the splitter and scorer."""

        def search(x: Any, labels: Any, weights: Array | None) -> None:
            self._search(x, *self._encode(labels, weights), params, False)

        self._with_rows(search, X, y, sample_weight)
        return self

    def _core_metric(self, scoring: str) -> str | None:
        if scoring != "accuracy" or len(self.classes_) < 2:
            return None
        return "accuracy" if self._multilabel is None else "label_accuracy"

    def _score_predictions(self, scorer: Score, values: Floats, y: Any, per_target: bool) -> Any:
        scores = values[:, 0] if values.shape[1] == 1 else values
        return scorer(KnownScores(self), scores, y)

    def _at_alpha(self, alpha: float) -> LinearModel:
        classifier = RidgeClassifier(alpha, fit_intercept=self.fit_intercept)
        classifier._multilabel, classifier.classes_ = self._multilabel, self.classes_
        return classifier
