"""Track a drifting object from radar fixes that each have their own error ellipse, some partial."""

import numpy as np

import ridgekit as rk

rng = np.random.default_rng(0)
n = 200
times = np.linspace(0, 10, n)[:, None]
start, velocity = np.array([3.0, -1.0]), np.array([[0.5, 0.2]])

# A simulated fix is precise along its line of sight and vague across it.
bearing = rng.uniform(0, np.pi, n)
axes = np.moveaxis([[np.cos(bearing), -np.sin(bearing)], [np.sin(bearing), np.cos(bearing)]], 2, 0)
spread = axes * [0.05, 2.0]
covariance = spread @ spread.transpose(0, 2, 1)
positions = start + times @ velocity + (spread @ rng.standard_normal((n, 2, 1)))[..., 0]
positions[::10, 1] = np.nan  # the other coordinate of these fixes still counts

print(f"true velocity: {velocity[0]}")
for label, noise in [("equal noise", None), ("noise per row", covariance)]:
    fit = rk.solve(
        times, positions, 0, noise_covariance=noise, fit_intercept=True, nan_policy="omit"
    )
    error = np.linalg.norm(fit.coef - velocity)
    print(f"{label:13}: {fit.coef[0].round(4)}, off by {error:.4f} ({fit.method})")
