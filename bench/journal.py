"""A run's results, a line of JSON at a time, so that a crash loses only its own case."""

import json


def add(path, entry):
    with path.open("a", encoding="utf-8") as file:
        print(json.dumps(entry), file=file)


def read(path):
    """The last entry under each name."""
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    return {entry["name"]: entry for entry in map(json.loads, lines)}
