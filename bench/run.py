"""Times ridgekit against its peers, and prints the worst ratio first.

python bench/run.py                         the whole table
python bench/run.py sparse: "solve .*k ="   the cases whose names hold any of these patterns
python bench/run.py --redraw 1 --save a.json
python bench/run.py --load b.json --compare a.json
python bench/run.py --load a.json --publish
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import journal
import report

BENCH = Path(__file__).resolve().parent


def saved_run(path):
    try:
        run = json.loads(Path(path).read_text("utf-8"))
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error}") from None
    if not isinstance(run, dict) or "cases" not in run:
        raise argparse.ArgumentTypeError(f"{path} was not written by --save")
    return run


def new_file(text):
    """Checked at the start, so that a slip does not lose a long run."""
    path = Path(text)
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write {path}")
    return path


def parse(arguments):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("patterns", nargs="*", help="text or regular expressions; x is ×, and commas are ignored")
    add("--list", action="store_true", help="print the names, and run nothing")
    add("--redraw", type=int, default=0, metavar="SEED", help="new data, and sizes within 30%%")
    add("--shrink", action="store_true", help="tiny sizes, to check the cases themselves")
    add("--seconds", type=float, default=0.1, help="how long each quick call is repeated for")
    add("--save", type=new_file, metavar="JSON", help="write the run to this file")
    add("--load", type=saved_run, metavar="JSON", help="take a saved run instead of making one")
    add("--compare", type=saved_run, metavar="JSON", help="print the changes since this run")
    add("--publish", action="store_true", help="rewrite the figures of the README and the manual")
    return parser.parse_args(arguments)


def run_cases(options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "journal"
        command = [sys.executable, "-m", "pytest", str(BENCH / "test_table.py"), "-q", "--tb=short"]
        command += ["-W", "default", "--disable-warnings", "--benchmark-quiet", f"--journal={path}"]
        command += [f"--redraw={options.redraw}", f"--seconds={options.seconds}"]
        command += [f"--case={pattern}" for pattern in options.patterns]
        command += ["--shrink"] * options.shrink
        # Each process takes the cases that are not in the journal, so a crash skips only its own.
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                before = len(journal.read(path))
                subprocess.run(command, stdout=sys.stderr)
                entries = journal.read(path)
                if len(entries) == before or entries.pop("end", None):
                    break
        entries = journal.read(path)
    entries.pop("end", None)
    machine = entries.pop("machine", None)
    return {"machine": machine, "redraw": options.redraw, "cases": list(entries.values())}


def main(arguments=None):
    options = parse(arguments)
    if options.list:
        from case import select

        print(*(case.name for case in select(options.patterns)), sep="\n")
        return 0
    run = options.load or run_cases(options)
    if not run["cases"]:
        return "No case ran."
    if options.save:
        options.save.write_text(json.dumps(run, indent=1), "utf-8")
    print(report.comparison(options.compare, run) if options.compare else report.summary(run))
    if report.failures(run):
        return "Some cases failed" + ", so nothing was published" * options.publish + "."
    if options.publish:
        from publish import publish

        publish(run, BENCH.parent)
    return 0


if __name__ == "__main__":
    sys.exit(main())
