"""Imported before NumPy, this lets OpenBLAS choose its kernels for the processor."""

import os

# These pin OpenBLAS to older, slower kernels, which would weaken the peers.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)
