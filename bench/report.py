"""Runs the benchmarks and prints each ratio with its target and its share of the machine's limit.

python bench/report.py [pytest arguments, such as -k tall]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# These pin OpenBLAS to older, slower kernels, which would weaken the peers.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)


def duration(seconds):
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{seconds / size:.3g} {unit}"


def table_rows(result, flops_per_second, bytes_per_second):
    peers = dict(result["times"])
    ours = peers.pop("ridgekit")
    limit = max(result["flops"] / flops_per_second, result["n_bytes"] / bytes_per_second)
    share = f"{limit / ours:.0%}" if limit else ""
    for peer, target in [(min(peers, key=peers.get), result["target"]), *result["also"].items()]:
        ratio = peers[peer] / ours
        goal = f"{target:.3g}×" + ("" if ratio >= target else " **missed**")
        yield [
            result["label"],
            duration(ours),
            peer,
            duration(peers[peer]),
            f"{ratio:.3g}×",
            goal,
            share,
        ]


def main():
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "results.json"
        command = [sys.executable, "-m", "pytest", str(Path(__file__).parent), "-q"]
        command += ["--benchmark-quiet", f"--benchmark-json={output}", *sys.argv[1:]]
        status = subprocess.run(command, stdout=sys.stderr).returncode
        results = json.loads(output.read_text() or "{}") if output.exists() else {}
    if not results:
        return status

    import machine

    limits = machine.flops_per_second(), machine.bytes_per_second()
    cpu = results["machine_info"]["cpu"]
    print(
        f"{cpu['brand_raw']}, {cpu['count']} cores: dgemm at {limits[0] / 1e9:.0f} GFLOP/s, ",
        end="",
    )
    print(f"memory read at {limits[1] / 1e9:.0f} GB/s.\n")
    print("| Workload | ridgekit | Fastest peer | Its time | Ratio | Target | Share of limit |")
    print("|---|---|---|---|---|---|---|")
    for entry in results["benchmarks"]:
        for row in table_rows(entry["extra_info"], *limits):
            print("| " + " | ".join(row) + " |")
    return status


if __name__ == "__main__":
    sys.exit(main())
