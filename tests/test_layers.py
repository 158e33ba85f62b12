"""The core's includes point one way, in the order that docs/architecture.md lists."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_a_folder_includes_only_those_below_it():
    manual = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    table = manual[manual.index("| In `src/cpp`") :].split("\n\n")[0]
    layers = re.findall(r"^\| `(\w+)/`", table, re.MULTILINE)
    sources = list((ROOT / "src" / "cpp").glob("*/*.?pp"))
    assert set(layers) == {path.parent.name for path in sources}
    upward = [
        f"{path.parent.name}/{path.name} includes {folder}/"
        for path in sources
        for folder in re.findall(r'#include "(\w+)/', path.read_text(encoding="utf-8"))
        if layers.index(folder) < layers.index(path.parent.name)
    ]
    assert upward == []
