"""Runs the benchmarks, and prints each ratio with its target and its share of the machine's limit.

python bench/report.py [--publish] [pytest arguments, such as -k tall]

With --publish, it also rewrites the figures and the chart of docs/performance.md.
"""

import argparse
import decimal
import importlib.metadata
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import native_blas  # noqa: F401

BENCH = Path(__file__).parent
DOCS = BENCH.parent / "docs"
PEERS = {
    "numpy",
    "scipy",
    "scikit-learn",
    "numba",
    "torch",
    "polars-ds",
    "polars-ols",
    "himalaya",
    "glum",
    "dask",
}


def duration(seconds):
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{seconds / size:.3g} {unit}"


def rounded_down(ratio):
    """To three digits, so that a near miss does not print as its target."""
    return float(decimal.Context(3, decimal.ROUND_DOWN).create_decimal(ratio))


def goal(text, is_met):
    return text if is_met else f"{text} **missed**"


def peers_of(result):
    return {name: seconds for name, seconds in result["times"].items() if name != "ridgekit"}


def is_against_itself(result):
    return all(name.startswith(("itself", "one solve")) for name in peers_of(result))


def memory(result):
    text, most = f"{result['peak'] / 1e6:.0f} MB", result["most_memory"]
    return goal(f"{text} of {most / 1e6:.0f}", result["peak"] <= most) if most else text


def against_peers(result, limits):
    import machine

    peers, ours = peers_of(result), result["times"]["ridgekit"]
    limit = machine.least_time(result["flops"], result["n_bytes"], limits)
    fastest = min(peers, key=peers.get)
    own = [result["label"], duration(ours), f"{limit / ours:.0%}" if limit else "", memory(result)]
    for peer, target in ({fastest: result["target"]} | result["also"]).items():
        if peer == fastest and result["target"]:
            target = max(target, result["target"])
        ratio = peers[peer] / ours
        yield [
            *own[:2],
            peer,
            duration(peers[peer]),
            f"{rounded_down(ratio):g}×",
            goal(f"{target:g}×", ratio >= target) if target else "",
            *own[2:],
        ]
        own = [""] * 4


def against_itself(result):
    ours, row = result["times"]["ridgekit"], ["", "", ""]
    for name, seconds in peers_of(result).items():
        most = 1 / result["target"]
        row = [name, f"{ours / seconds:.3g}×", goal(f"{most:.3g}×", ours / seconds <= most)]
    return [result["label"], duration(ours), *row, memory(result)]


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def report(results, cpu):
    import machine
    from ridgekit._native import core

    limits = machine.limits()
    installed = {
        package.name.lower().replace("_", "-"): package.version
        for package in importlib.metadata.distributions()
    }
    versions = ", ".join(f"{name} {installed[name]}" for name in sorted(PEERS & installed.keys()))
    races = [row for r in results if not is_against_itself(r) for row in against_peers(r, limits)]
    return "\n\n".join(
        [
            f"{cpu['brand_raw']} (family {cpu.get('family')}, model {cpu.get('model')}), "
            f"{core.thread_limit()} threads, "
            f"{core.instruction_set}: `dgemm` at {limits[0] / 1e9:.0f} GFLOP/s, memory read at "
            f"{limits[1] / 1e9:.0f} GB/s. Python {sys.version.split()[0]}, {versions}.",
            "### Against peers",
            table(
                [
                    "Workload",
                    "ridgekit",
                    "Fastest peer",
                    "Its time",
                    "Ratio",
                    "Target",
                    "Share of limit",
                    "Peak memory",
                ],
                races,
            ),
            "### Against itself",
            table(
                ["Workload", "ridgekit", "Compared with", "Cost", "At most", "Peak memory"],
                [against_itself(r) for r in results if is_against_itself(r)],
            ),
        ]
    )


def draw_chart(results, path):
    from matplotlib.figure import Figure

    bars = []
    for result in results:
        if not is_against_itself(result):
            peers = peers_of(result)
            peer = min(peers, key=peers.get)
            bars.append(
                (peers[peer] / result["times"]["ridgekit"], result["label"], peer.split(",")[0])
            )
    ratios, labels, peers = zip(*sorted(bars), strict=True)
    figure = Figure((9, 0.9 + 0.21 * len(bars)), layout="constrained")
    ax = figure.subplots()
    drawn = ax.barh(
        labels,
        [ratio - 1 for ratio in ratios],
        left=1,
        color=["C0" if ratio >= 1 else "C3" for ratio in ratios],
    )
    ax.bar_label(
        drawn,
        [f"{rounded_down(ratio):g}× {peer}" for ratio, peer in zip(ratios, peers, strict=True)],
        padding=3,
        fontsize=8,
    )
    ax.set(
        xscale="log",
        xlim=(min(1, 0.5 * ratios[0] + 0.5), 5 * ratios[-1]),
        ylim=(-0.7, len(bars) - 0.3),
        xlabel="the fastest peer's time over ridgekit's",
    )
    ax.xaxis.set_major_formatter("{x:g}×")
    ax.tick_params(axis="y", labelsize=8, length=0)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def publish(text, results):
    page = DOCS / "performance.md"
    figures = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)
    page.write_text(figures.sub(lambda _: f"\n{text}\n\n", page.read_text("utf-8")), "utf-8")
    draw_chart(results, DOCS / "images" / "performance.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--publish", action="store_true")
    options, for_pytest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "results.json"
        command = [sys.executable, "-m", "pytest", str(BENCH), "-q", "-W", "default"]
        command += ["--benchmark-quiet", f"--benchmark-json={output}", *for_pytest]
        status = subprocess.run(command, stdout=sys.stderr).returncode
        run = json.loads(output.read_text() or "{}") if output.exists() else {}
    if results := [entry["extra_info"] for entry in run.get("benchmarks", [])]:
        text = report(results, run["machine_info"]["cpu"])
        print(text)
        if options.publish and status == 0:
            publish(text, results)
    return status


if __name__ == "__main__":
    sys.exit(main())
