"""Rolling and expanding windows."""

import numpy as np

import data
import ridgekit as rk
from case import Case, Race, against_itself


def by_cumsum(X, Y, window):
    """Differences of running sums, which lose digits as the series grows."""
    p, sums = X.shape[1], []
    for other in (X, Y.reshape(len(Y), -1)):
        running = np.cumsum(X[:, :, None] * other[:, None], axis=0)
        if window:
            running[window:] = running[window:] - running[:-window]
        sums.append(running[(window or 1) - 1 :])
    gram, cross = sums[0] + np.eye(p), sums[1]
    if p == 1:
        coef = cross / gram
    else:
        coef = np.linalg.inv(gram) @ cross if cross.shape[2] > p else np.linalg.solve(gram, cross)
    return coef if Y.ndim > 1 else coef[..., 0]


def rolling(rng, n, p, k=1, window=None):
    import compiled_peers as compiled

    X, Y = data.regression(rng, n, p, k)
    others = {}
    if k > 1 or p < 4 or not window:
        others["NumPy cumsum"] = lambda: by_cumsum(X, Y, window)
    if k == 1 and window:
        table = compiled.as_frame(X, Y)
        others["polars-ds"] = lambda: compiled.polars_ds_rolling(*table, window)
        others["polars-ols"] = lambda: compiled.polars_ols_rolling(*table, window)
    return Race(
        lambda: rk.solve_rolling(X, Y, window, 1.0).coef[(window or 1) - 1 :],
        others,
        1e-6,
        n_bytes=X.nbytes + Y.nbytes + X.nbytes * k,
    )


def awkward(rng, n, p, window, columns):
    X, y = data.regression(rng, n, p)
    own, own_window, alpha = X.copy(), window, 0.0
    if columns == "a rare dummy":
        own[:, -1] = rng.random(n) < 0.2 / window
    elif columns == "nearly collinear":
        own[:, -1] = X[:, 0] + 1e-4 * X[:, -1]
    else:
        own = np.column_stack([1.7e9 + 60 * np.arange(n), 1e4 + X[:, 1:].cumsum(axis=0)])
        own_window, alpha = min(100 * window, n // 2), 1.0
    return against_itself(
        lambda: rk.solve_rolling(own, y, own_window, alpha, fit_intercept=True),
        "plain columns",
        lambda: rk.solve_rolling(X, y, window, alpha, fit_intercept=True),
    )


def panel(rng, n, p, window, groups):
    X, y = data.regression(rng, n, p)
    labels, times = np.arange(n) % groups, np.arange(n) // groups
    return against_itself(
        lambda: rk.solve_rolling(X, y, window, 1.0, groups=labels, times=times),
        "one series",
        lambda: rk.solve_rolling(X, y, window, 1.0),
    )


def option(rng, n, p, window, change):
    X, y = data.regression(rng, n, p)
    own_window, model = {
        "halflife": (None, {"halflife": window / 2}),
        "halflife in the window": (window, {"halflife": window / 2}),
        "return_std": (window, {"return_std": True}),
        "halflife, return_std": (None, {"halflife": window / 2, "return_std": True}),
        "Newey-West errors": (window, {"errors": rk.NeweyWest(5)}),
    }[change]
    return against_itself(
        lambda: rk.solve_rolling(X, y, own_window, 1.0, fit_intercept=True, **model),
        "a plain window",
        lambda: rk.solve_rolling(X, y, window, 1.0, fit_intercept=True),
    )


TYPICAL = {"n": 500_000, "p": 8, "window": 250}
AT_0, LONGER = "solve_rolling at alpha 0", "prices and timestamps in 100 times the window"
CASES = [
    Case("solve_rolling", rolling, n=500_000, p=8, window=250, target=10, headline="Rolling fits"),
    Case("solve_rolling", rolling, n=1_000, p=3, window=60),
    Case("solve_rolling", rolling, n=1_000_000, p=1, window=250, target=1),
    Case("solve_rolling", rolling, n=30_000, p=24, window=250),
    Case("solve_rolling", rolling, n=5_000, p=65, window=500, target=1.5),
    Case("solve_rolling", rolling, n=5_000, p=4, k=300, window=250, target=2),
    Case("solve_rolling, expanding,", rolling, n=100_000, p=5),
    Case(AT_0, awkward, n=100_000, p=4, window=250, columns="a rare dummy", at_most=4),
    Case(AT_0, awkward, n=100_000, p=4, window=250, columns="nearly collinear", at_most=4),
    Case("solve_rolling", awkward, n=500_000, p=8, window=250, columns=LONGER, at_most=1.3),
    Case("solve_rolling with times", panel, n=300_000, p=4, window=60, groups=300),
    Case("solve_rolling", option, **TYPICAL, change="halflife", at_most=1.3),
    Case("solve_rolling", option, **TYPICAL, change="halflife in the window", at_most=1.3),
    Case("solve_rolling", option, **TYPICAL, change="return_std"),
    Case("solve_rolling", option, **TYPICAL, change="halflife, return_std"),
    Case("solve_rolling", option, n=100_000, p=4, window=60, change="Newey-West errors"),
]
