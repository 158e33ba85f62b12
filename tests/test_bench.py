"""The benchmark's command, on tiny sizes. Nothing here depends on a time."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("pytest_benchmark")
pytestmark = [
    pytest.mark.unsanitized,
    pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc"),
]
BENCH = Path(__file__).resolve().parents[1] / "bench"
TABLE = """
import os
import time

from case import Case, Race, against_itself

CASES = [
    Case("a win", lambda rng, n: Race(lambda: n, {"slow": lambda: time.sleep(0.01) or n}),
         n=1000, headline="Wins"),
    Case("a crash", lambda rng: os._exit(1)),
    Case("a wrong answer", lambda rng: Race(lambda: 1.0, {"right": lambda: 1.001})),
    Case("a NaN", lambda rng: Race(lambda: float("nan"), {"right": lambda: 1.0})),
    Case("an option", lambda rng: against_itself(lambda: 1, "plain", lambda: 2), at_most=77),
]
"""


def command(bench, *arguments):
    line = [sys.executable, bench / "run.py", "--seconds=0", *arguments]
    return subprocess.run(line, capture_output=True, encoding="utf-8")


def test_every_case_runs_and_agrees_with_its_peers(tmp_path):
    command(BENCH, "--shrink", "--save", tmp_path / "run.json")
    cases = json.loads((tmp_path / "run.json").read_text("utf-8"))["cases"]
    failures = {case["name"]: case["failure"] for case in cases if "failure" in case}
    # Some peers come only with the `bench` extra.
    assert not {name: text for name, text in failures.items() if "ModuleNotFound" not in text}
    assert len(cases) - len(failures) >= 200


def test_a_listed_name_selects_its_case():
    names = command(BENCH, "--list", r"\(").stdout.splitlines()
    assert len(names) > 1
    assert command(BENCH, "--list", *names).stdout.splitlines() == names


@pytest.mark.parametrize("option", ["--save", "--load", "--compare"])
def test_a_bad_path_is_refused_before_the_run(option, tmp_path):
    done = command(BENCH, "no such case", option, tmp_path / "absent" / "run.json")
    assert f"argument {option}: cannot" in done.stderr


def test_failures_lose_nothing_and_a_clean_run_is_published(tmp_path):
    bench, saved = tmp_path / "bench", tmp_path / "run.json"
    shutil.copytree(BENCH, bench, ignore=shutil.ignore_patterns("cases", "__pycache__"))
    (bench / "cases").mkdir()
    (bench / "cases" / "own.py").write_text(TABLE)
    (tmp_path / "docs" / "images").mkdir(parents=True)
    pages = [tmp_path / "README.md", tmp_path / "docs" / "performance.md"]
    for page in pages:
        page.write_text("Before\n<!-- figures -->\nstale\n<!-- end of figures -->\nAfter\n")

    done = command(bench, "--redraw=1", "--save", saved, "--publish")
    assert done.returncode
    assert "over 1 cases" in done.stdout
    assert all("stale" in page.read_text() for page in pages)
    run = json.loads(saved.read_text("utf-8"))
    assert ["failure" in case for case in run["cases"]] == [False, True, True, True, False]
    win = run["cases"][0]
    assert win["name"] == "own: a win 1,000"
    assert int(win["label"].split()[-1].replace(",", "")) in set(range(700, 1301)) - {1000}

    run["cases"] = [case for case in run["cases"] if "failure" not in case]
    saved.write_text(json.dumps(run), "utf-8")
    done = command(bench, "--load", saved, "--compare", saved, "--publish")
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[1].startswith("1×")
    readme, performance = (page.read_text("utf-8") for page in pages)
    assert readme.startswith("Before\n")
    assert readme.endswith("After\n")
    assert "geometric mean" in readme
    assert win["label"] in (tmp_path / "docs" / "performance.csv").read_text("utf-8")
    assert "Every loss" in performance
    assert "stale" not in readme + performance
    assert (tmp_path / "docs" / "images" / "performance.png").exists()
