"""The options by which run.py passes a run to pytest."""

from pathlib import Path

import journal


def pytest_addoption(parser):
    parser.addoption("--case", action="append", default=[], help="a pattern of names")
    parser.addoption("--redraw", type=int, default=0, help="the seed of the sizes and the data")
    parser.addoption("--shrink", action="store_true", help="tiny sizes")
    parser.addoption("--seconds", type=float, default=0.1, help="to repeat each call for")
    parser.addoption("--journal", type=Path, help="the file to which results are added")


def pytest_sessionfinish(session):
    if path := session.config.getoption("--journal"):
        journal.add(path, {"name": "end"})
