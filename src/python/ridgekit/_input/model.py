"""The model arguments: shapes are checked here, and values in the core."""

from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from .alignment import Axes, align
from .arrays import Array, Floats, Shape
from .row_covariance import refuse_row_covariance
from .scalars import as_flag
from .values import as_array, with_shape

NanPolicy = Literal["raise", "omit"]


class PriorArguments(TypedDict, total=False):
    """The keywords of `solve` that do not depend on the rows."""

    noise_precision: ArrayLike | None
    noise_covariance: ArrayLike | None
    prior_mean: ArrayLike | None
    prior_precision: ArrayLike | None
    prior_target_precision: ArrayLike | None
    fit_intercept: bool


class ModelArguments(PriorArguments, total=False):
    """The keywords of `solve`, which the other entry points share."""

    sample_weight: ArrayLike | None
    nan_policy: NanPolicy


class Model(NamedTuple):
    """What the core reads of the model. A vector stands for a diagonal matrix."""

    alpha: Array
    noise: Array | None
    prior_mean: Array | None
    prior_precision: Array | None
    prior_target_precision: Array | None
    noise_is_covariance: bool
    fit_intercept: bool


def argument_shapes(coef_shape: Shape, n_samples: int | None) -> dict[str, dict[str, Shape]]:
    """The shapes that each argument of the model may have, with their descriptions."""
    p, k = coef_shape[0], (*coef_shape, 1)[1]
    per_target = {"(n_targets,)": (k,), "(n_targets, n_targets)": (k, k)}
    noise: dict[str, Shape] = {"a scalar": (), **per_target}
    if n_samples is not None:
        noise["(n_samples, n_targets, n_targets)"] = (n_samples, k, k)
    return {
        "alpha": {"a scalar": (), "(n_targets,)": (k,)},
        "noise_precision": noise,
        "noise_covariance": noise,
        "prior_mean": {"the shape of coef": coef_shape},
        "prior_precision": {"(n_features,)": (p,), "(n_features, n_features)": (p, p)},
        "prior_target_precision": dict(per_target),
    }


def read_model(
    alpha: Any,
    arguments: PriorArguments,
    n_targets: int,
    shapes: dict[str, dict[str, Shape]],
    axes: Axes | None = None,
) -> Model:
    """Labelled arguments are matched to `axes`, and without them by position."""
    if unknown := arguments.keys() - ModelArguments.__optional_keys__:
        if "sample_covariance" in unknown:
            raise refuse_row_covariance()
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    arrays = {
        name: with_shape(align(value, name, axes), name, shapes[name])
        for name, value in arguments.items()
        if value is not None and name in shapes
    }
    is_covariance = "noise_covariance" in arrays
    if is_covariance and "noise_precision" in arrays:
        raise ValueError("give noise_precision or noise_covariance, not both")
    noise = arrays.get("noise_covariance" if is_covariance else "noise_precision")
    alphas = with_shape(align(alpha, "alpha", axes), "alpha", shapes["alpha"])
    return Model(
        alphas if alphas.ndim else alphas.reshape(1),
        noise if noise is None or noise.ndim else np.broadcast_to(noise, n_targets),
        arrays.get("prior_mean"),
        arrays.get("prior_precision"),
        arrays.get("prior_target_precision"),
        is_covariance,
        as_flag(arguments.get("fit_intercept", False), "fit_intercept"),
    )


def read_alphas(alphas: Any, name: str = "alphas") -> Floats:
    values = as_array(alphas, name)
    if values.ndim != 1 or values.size == 0:
        raise ValueError(f"{name} has shape {values.shape}, but it must be a non-empty vector")
    return values.astype(np.float64)
