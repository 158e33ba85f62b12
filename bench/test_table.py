"""Runs each case: compares the answers, and times ridgekit and its peers by the same rule."""

import faulthandler
import gc
import sys
import time
import timeit

import native_blas  # noqa: F401

# isort: split
import pytest

import journal
import machine
from case import select

SLOW_CALL = 0.5  # seconds, from which the first call is the only one
SHORTEST_ROUND = 1e-3  # seconds, well above the clock's step
LEAST_ROUNDS = 2
HUNG = 300  # seconds, after which a case ends the process


def pytest_generate_tests(metafunc):
    path = metafunc.config.getoption("--journal")
    done = journal.read(path) if path else {}
    cases = [case for case in select(metafunc.config.getoption("--case")) if case.name not in done]
    metafunc.parametrize("case", cases, ids=[case.name for case in cases])


@pytest.fixture(scope="session")
def record(pytestconfig):
    path = pytestconfig.getoption("--journal")
    if path and "machine" not in journal.read(path):
        journal.add(path, {"name": "machine", **machine.description()})
    return lambda entry: path and journal.add(path, entry)


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def best_time(function, first, seconds, repeat):
    """The least time for a call, of about `seconds` of them and the first."""
    if first >= SLOW_CALL:
        return first
    second = timed(function)[1]
    calls = max(1, int(SHORTEST_ROUND / second))
    rounds = max(LEAST_ROUNDS, int(seconds / (calls * second))) - 1
    return min(first, second, repeat(function, rounds, calls))


def repeat_peer(function, rounds, calls):
    return min(timeit.repeat(function, gc.enable, repeat=rounds, number=calls)) / calls


def measure(race, seconds, repeat_ours):
    machine.wait_until_idle(seconds)
    peak = machine.start_counting_memory()
    answer, first = timed(race.ours)
    result = {"peak": peak(), "peers": {}, "differences": {}}
    result["seconds"] = best_time(race.ours, first, seconds, repeat_ours)
    for name, peer in race.peers.items():
        machine.wait_until_idle(seconds)
        theirs, first = timed(peer)
        if race.same_answer:
            result["differences"][name] = race.difference(answer, theirs)
        del theirs
        result["peers"][name] = best_time(peer, first, seconds, repeat_peer)
    return result


def test_case(case, request, record):
    option = request.config.getoption
    rng, arguments = case.draw(option("--redraw"), option("--shrink"))
    entry = {"name": case.name, "family": case.family, "label": case.label(arguments)}
    entry |= {"headline": case.headline, **case.goals}
    record(entry | {"failure": "the process ended during this case"})

    def repeat_ours(function, rounds, calls):
        benchmark = request.getfixturevalue("benchmark")
        benchmark.pedantic(function, rounds=rounds, iterations=calls)
        return benchmark.stats["min"]

    faulthandler.dump_traceback_later(HUNG, exit=True, file=sys.__stderr__)
    start = time.perf_counter()
    try:
        race = case.build(rng, **arguments)
        entry |= measure(race, option("--seconds"), repeat_ours)
    except Exception as error:
        record(entry | {"failure": f"{type(error).__name__}: {error}"})
        raise
    finally:
        faulthandler.cancel_dump_traceback_later()
    entry |= {"flops": race.flops, "n_bytes": race.n_bytes, "elapsed": time.perf_counter() - start}
    record(entry | {"is_against_itself": race.is_against_itself})
