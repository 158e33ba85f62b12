"""A run as text for the terminal, and the figures that the published pages share with it."""

import decimal
import math
from statistics import geometric_mean


def duration(seconds):
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def times(ratio, rounding=decimal.ROUND_DOWN):
    """To three digits, never in ridgekit's favour."""
    return f"{float(decimal.Context(3, rounding).create_decimal(f'{ratio:.9g}')):,g}×"


def fastest_peer(case):
    return min(case["peers"], key=case["peers"].get)


def ratio(case):
    return min(case["peers"].values()) / case["seconds"]


def cost(case):
    return times(1 / ratio(case), decimal.ROUND_UP) if case["peers"] else ""


def memory(case):
    return f"{case['peak'] / 1e6:,.0f} MB"


def share_of_limit(case, machine):
    least = max(
        case["flops"] / machine["flops_per_second"], case["n_bytes"] / machine["bytes_per_second"]
    )
    return f"{least / case['seconds']:.0%}" if least else ""


def shared_digits(case):
    difference = case["differences"].get(fastest_peer(case))
    return "" if difference is None else f"{-math.log10(max(difference, 1e-16)):.0f}"


def failures(run):
    return [case for case in run["cases"] if "failure" in case]


def against_peers(run):
    """The worst first."""
    finished = (case for case in run["cases"] if "failure" not in case)
    return sorted((case for case in finished if not case["is_against_itself"]), key=ratio)


def against_itself(run):
    return [case for case in run["cases"] if case.get("is_against_itself")]


def mean_ratio(cases):
    return times(geometric_mean(map(ratio, cases)))


def machine_line(machine):
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"{machine['processor']}, {machine['threads']} threads, {machine['instruction_set']}: "
        f"`dgemm` at {machine['flops_per_second'] / 1e9:.0f} GFLOP/s, memory read at "
        f"{machine['bytes_per_second'] / 1e9:.0f} GB/s. {versions}."
    )


def missed_goals(case):
    missed = []
    if case["target"] and ratio(case) < case["target"]:
        missed.append(f"under {case['target']:g}×")
    if case["at_most"] and 1 / ratio(case) > case["at_most"]:
        missed.append(f"over {case['at_most']:g}×")
    if case["megabytes"] and case["peak"] > 1e6 * case["megabytes"]:
        missed.append(f"over {case['megabytes']:g} MB")
    return ", ".join(missed)


def aligned(headings, rows):
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    lines = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in [headings, *rows])
    return "\n".join(lines)


def title(case):
    return f"{case['family']}: {case['label']}"


def totals(cases):
    ratios = [ratio(case) for case in cases]
    return (
        f"Geometric mean {mean_ratio(cases)} over {len(cases)} cases against peers: "
        f"{sum(r >= 2 for r in ratios)} at 2× or more, {sum(r < 1 for r in ratios)} under 1×, "
        f"{sum(r < 0.9 for r in ratios)} under 0.9×."
    )


def failure_lines(run):
    return "\n".join(f"FAILED {title(case)}: {case['failure']}" for case in failures(run))


def summary(run):
    races, own = against_peers(run), against_itself(run)
    race_rows = [
        [
            *(times(ratio(case)), duration(case["seconds"]), memory(case)),
            *(share_of_limit(case, run["machine"]), shared_digits(case), missed_goals(case)),
            f"{title(case)}  [{fastest_peer(case)}]",
        ]
        for case in races
    ]
    own_rows = [
        [
            *(cost(case), duration(case["seconds"]), memory(case), missed_goals(case)),
            title(case) + "".join(f"  [{name}]" for name in case["peers"]),
        ]
        for case in sorted(own, key=lambda case: not missed_goals(case))
    ]
    parts = [
        aligned(["Ratio", "Time", "Memory", "Limit", "Digits", "Missed", "Case [peer]"], race_rows),
        aligned(["Cost", "Time", "Memory", "Missed", "Case [ridgekit's other call]"], own_rows),
        machine_line(run["machine"]),
        totals(races) if races else "",
    ]
    if races or own:
        largest = max(races + own, key=lambda case: case["peak"])
        parts.append(f"Peak memory {memory(largest)}, in {title(largest)}.")
    return "\n\n".join(filter(None, [*parts, failure_lines(run)]))


def comparison(earlier, later):
    """Ratios rather than times, since they carry over between machines and draws of sizes."""
    before = {case["name"]: case for case in earlier["cases"] if case.get("peers")}
    pairs = [
        (before[case["name"]], case)
        for case in later["cases"]
        if case.get("peers") and case["name"] in before
    ]
    pairs.sort(key=lambda pair: ratio(pair[1]) / ratio(pair[0]))
    rows = [
        [
            times(ratio(new) / ratio(old)),
            *(f"{show(old)} → {show(new)}" for show in (lambda c: times(ratio(c)), time, memory)),
            new["name"],
        ]
        for old, new in pairs
    ]
    parts = [aligned(["Change", "Ratio", "Time", "Memory", "Case"], rows) or "No case is in both."]
    if races := [pair for pair in pairs if not pair[1]["is_against_itself"]]:
        old, new = zip(*races, strict=True)
        parts.append(f"Before: {totals(old)}\nAfter:  {totals(new)}")
    return "\n\n".join(filter(None, [*parts, failure_lines(later)]))


def time(case):
    return duration(case["seconds"])
