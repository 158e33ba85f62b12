"""Writes a run's figures between the marks in docs/performance.md and the README.

The chart and the table of every case go beside them.
"""

import csv
import re
import textwrap

from matplotlib.figure import Figure

import report
from report import fastest_peer, mean_ratio, memory, ratio, times

MARKED = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


RACE_HEADINGS = ["Workload", "ridgekit", "Compared with", "Ratio", "Digits", "Limit", "Memory"]


def race_row(case, machine):
    peer, its_ratio = (fastest_peer(case), times(ratio(case))) if case["peers"] else ("", "")
    digits = report.shared_digits(case) if case["peers"] else ""
    share = report.share_of_limit(case, machine)
    return [case["label"], report.time(case), peer, its_ratio, digits, share, memory(case)]


def race_table(cases, machine):
    return table(RACE_HEADINGS, [race_row(case, machine) for case in cases])


def write_every_case(run, path):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["Family", "Against", *RACE_HEADINGS])
        kinds = {"a peer": report.against_peers(run), "itself": report.against_itself(run)}
        for against, cases in kinds.items():
            for case in sorted(cases, key=lambda case: case["family"]):
                writer.writerow([case["family"], against, *race_row(case, run["machine"])])


def figures(run):
    races, machine = report.against_peers(run), run["machine"]
    families = {
        family: [case for case in races if case["family"] == family]
        for family in sorted({case["family"] for case in races})
    }
    overview = [
        [name, str(len(cases)), mean_ratio(cases)]
        + [times(ratio(case)) for case in (cases[0], cases[-1])]
        for name, cases in families.items()
    ]
    losses = [case for case in races if ratio(case) < 1]
    drawn = f" Sizes are those of `--redraw {run['redraw']}`." if run["redraw"] else ""
    parts = [
        report.totals(races) + drawn,
        table(["Family", "Cases", "Geometric mean", "Worst", "Best"], overview),
        report.machine_line(machine),
        "### The workloads of the chart",
        race_table([case for case in reversed(races) if case["headline"]], machine),
        "### Every loss",
        race_table(losses, machine) if losses else "No case is slower than its fastest peer.",
    ]
    return "\n\n".join(parts)


def headline(run):
    races, machine = report.against_peers(run), run["machine"]
    ratios = [ratio(case) for case in races]
    return textwrap.fill(
        f"Over {len(races)} workloads, ridgekit is {mean_ratio(races)} as fast as its peer in the "
        f"geometric mean, on {machine['threads']} cores with {machine['instruction_set'].upper()}. "
        f"It is at least twice as fast in {sum(r >= 2 for r in ratios)} and slower in "
        f"{sum(r < 1 for r in ratios)}, at worst {times(ratios[0])}. An estimator's peer is "
        "mostly scikit-learn, and a function's the fastest NumPy or other library that we found.",
        100,
    )


def draw_chart(run, path):
    cases = [case for case in report.against_peers(run) if case["headline"]]
    ratios = [ratio(case) for case in cases]
    figure = Figure((9, 0.8 + 0.56 * len(cases)), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh(
        [f"{case['headline']}\n{textwrap.fill(case['label'], 46)}" for case in cases],
        [r - 1 for r in ratios],
        left=1,
        height=0.6,
        color=["C0" if r >= 1 else "C3" for r in ratios],
    )
    notes = [f"{times(ratio(case))} {fastest_peer(case).split(',')[0]}" for case in cases]
    ax.bar_label(bars, notes, padding=4)
    ax.set(xscale="log", xlabel="times as fast as the peer")
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100, 200) if tick < 2 * max(ratios)]
    ax.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    ax.set_xlim(1 if min(ratios) >= 1 else min(ratios) / 3, 4 * max(ratios))
    ax.minorticks_off()
    ax.tick_params(axis="y", labelsize=9, length=0)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def rewrite(page, text):
    written, count = MARKED.subn(lambda _: f"\n{text}\n\n", page.read_text("utf-8"))
    if not count:
        raise ValueError(f"{page} lacks the marks between which its figures go")
    page.write_text(written, "utf-8")


def publish(run, root):
    rewrite(root / "docs" / "performance.md", figures(run))
    rewrite(root / "README.md", headline(run))
    write_every_case(run, root / "docs" / "performance.csv")
    draw_chart(run, root / "docs" / "images" / "performance.png")
