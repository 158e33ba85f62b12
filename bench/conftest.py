"""The `race` fixture: compare the answers, then time ridgekit and its peers in turn."""

import time

import numpy as np
import pytest

import machine

# BLAS threads spin for a while after a call, and would slow the next contestant down.
PAUSE = 0.25
SECONDS_PER_TURN = 0.4
TURNS = 3


def pytest_addoption(parser):
    parser.addoption("--turns", type=int, default=TURNS, help="turns that each contestant takes")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def first_call(function):
    start = time.perf_counter()
    answer = function()
    return answer, time.perf_counter() - start


def best_time(function, estimate):
    """The least time per call over one turn, in batches long enough for the clock."""
    time.sleep(PAUSE)
    calls = max(1, int(2e-3 / estimate))
    best, deadline = np.inf, time.perf_counter() + SECONDS_PER_TURN
    while best == np.inf or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(calls):
            function()
        best = min(best, (time.perf_counter() - start) / calls)
    return best


@pytest.fixture
def race(benchmark, request):
    """race(label, ours, peers, target): each contestant is a function that returns its answer.

    The ratio is the fastest peer's time over ours; `also` gives targets against single peers.
    Contestants take turns, so that a noisy spell does not fall on one of them alone. With
    `tolerance=None` the peers do another job, as when ridgekit is raced against itself. With
    `slack`, the target is instead to take at most that many seconds longer than the fastest peer.
    """

    def run(
        label,
        ours,
        peers,
        target,
        *,
        tolerance=1e-8,
        flops=0,
        n_bytes=0,
        also=None,
        most_memory=None,
        slack=0,
    ):
        contestants = {"ridgekit": ours, **peers}
        answers, estimates = {}, {}
        for name, function in contestants.items():
            answers[name], estimates[name] = first_call(function)
            if estimates[name] < 1:
                estimates[name] = first_call(function)[1]
        for name in peers if tolerance else ():
            expected = np.asarray(answers[name], dtype=float)
            size = np.nanmax(np.abs(expected))
            np.testing.assert_allclose(
                answers["ridgekit"], expected, rtol=0, atol=tolerance * size, err_msg=name
            )
        del answers
        peak = machine.with_peak_memory(ours)[1]
        times = dict(estimates)
        for turn in range(request.config.getoption("--turns")):
            for name, function in contestants.items():
                if estimates[name] < (10 if turn == 0 else 2):
                    times[name] = min(times[name], best_time(function, estimates[name]))
        if slack:
            fastest = min(times[name] for name in peers)
            target = round(fastest / (fastest + slack), 2)
        time.sleep(PAUSE)
        benchmark.pedantic(ours, rounds=3 if estimates["ridgekit"] < 1 else 1)
        benchmark.extra_info.update(
            label=label,
            times=times,
            target=target,
            also=also or {},
            flops=flops,
            n_bytes=n_bytes,
            peak=peak,
            most_memory=most_memory,
        )

    return run


@pytest.fixture
def footprint(benchmark):
    """footprint(label, ours, most_memory): one run of a job with a memory target and no peer."""

    def run(label, ours, most_memory, **cost):
        answer, peak = benchmark.pedantic(machine.with_peak_memory, (ours,), rounds=1)
        times = {"ridgekit": benchmark.stats["min"]}
        benchmark.extra_info.update(
            label=label,
            times=times,
            peak=peak,
            most_memory=most_memory,
            **{"flops": 0, "n_bytes": 0, **cost},
        )
        return answer

    return run
