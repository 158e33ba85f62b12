"""One pass over a memory-mapped file of doctor visits, stopped and resumed from a checkpoint."""

import tempfile
from pathlib import Path

import numpy as np
from statsmodels.datasets import randhie

import ridgekit as rk

CHUNK = 2000


def summarise(source, checkpoint, stop=None):
    """Go on from the checkpoint. The last column of the file is the target."""
    rows = np.load(source, mmap_mode="r")[:stop]
    summary = rk.Accumulator.load(checkpoint)
    # No row is omitted or has zero weight, so n_samples is also the position in the file.
    for start in range(summary.n_samples, len(rows), CHUNK):
        chunk = rows[start : start + CHUNK]
        summary.update(chunk[:, :-1], chunk[:, -1]).save(checkpoint)
    return summary


data = randhie.load_pandas()
with tempfile.TemporaryDirectory() as directory:
    source, checkpoint = Path(directory, "rows.npy"), Path(directory, "summary.npz")
    np.save(source, np.column_stack([data.exog, data.endog]))
    rk.Accumulator().save(checkpoint)
    print("stopped at", summarise(source, checkpoint, stop=7000))
    total = summarise(source, checkpoint)
    print("resumed to", total)
    print(f"{source.stat().st_size:,} bytes of rows, {checkpoint.stat().st_size:,} of summary")

fit = total.posterior(1.0, fit_intercept=True)
for name, coef, std in zip(data.exog_name, fit.coef, fit.coef_std, strict=True):
    print(f"{name:8} {coef:7.3f} ± {std:.3f}")

whole = rk.solve(data.exog, data.endog, 1.0, fit_intercept=True)
print(f"largest difference from the fit in memory: {abs(fit.coef - whole.coef).max():.1e}")
