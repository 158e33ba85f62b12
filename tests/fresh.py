"""Scripts that need an interpreter of their own."""

import os
import subprocess
import sys
import textwrap

SETTINGS = ("OMP_NUM_THREADS", "RIDGEKIT_ISA")
IMPORTS = "import numpy as np\nimport ridgekit as rk\n"


def run(*parts, **settings):
    """The output of a fresh interpreter. The timeout only turns a hang into a failure."""
    inherited = {name: value for name, value in os.environ.items() if name not in SETTINGS}
    done = subprocess.run(
        [sys.executable, "-c", "\n".join(map(textwrap.dedent, parts))],
        env={**inherited, **settings},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
