"""Data and operation counts that several benchmarks share."""


def regression(rng, n, p, k, weighted=True):
    """Standard normal X and Y, and weights in [0.5, 2] or None."""
    X, Y = rng.standard_normal((n, p)), rng.standard_normal((n, k) if k > 1 else n)
    return X, Y, rng.uniform(0.5, 2, n) if weighted else None


def normal_equations_cost(n, p, k, itemsize=8):
    """The least work of a direct fit: a triangle of the Gram matrix, its factor and the solves."""
    long, short = max(n, p), min(n, p)
    flops = long * short * (short + 2 * k) + short**3 / 3 + 2 * short**2 * k
    return {"flops": flops, "n_bytes": itemsize * n * (p + k)}
