"""Threads, fork, Ctrl-C, memory and configuration."""

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import ridgekit as rk
from fresh import IMPORTS, run
from problems import MODELS, model_arguments, regression
from ridgekit import _native

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc or sets the affinity")
BYTES_OF = """
def bytes_of(field):
    with open("/proc/self/status") as lines:
        return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))
"""


def config(text):
    return dict(re.findall(r"^(.+?): +(.+)$", text, re.MULTILINE))


@pytest.fixture
def jobs(rng):
    """Every model, tall and wide, and an ill-conditioned design for the later rungs."""
    jobs = []
    for shape in [(700, 20, 3), (20, 60, 3)]:
        X, Y = regression(rng, *shape)
        jobs += [{"X": X, "Y": Y, **model_arguments(name, rng, *shape)} for name in MODELS]
    X, Y = regression(rng, 700, 20, 3)
    return jobs + [{"X": X[:, :1] + gap * X, "Y": Y, "alpha": 0} for gap in (1e-3, 1e-7)]


def bits(job):
    fit = rk.solve(**job, fit_intercept=True)
    return fit.coef.tobytes(), fit.intercept.tobytes(), fit.predict(job["X"]).tobytes()


def test_fits_repeat_bit_for_bit_wherever_the_data_lie(backend, jobs):
    for job in jobs:
        expected, X = bits(job), job["X"]
        for offset in (1, 2, 5):
            moved = np.empty(X.size + offset)[offset:].reshape(X.shape)
            moved[:] = X
            assert bits({**job, "X": moved}) == expected


def test_calls_from_several_threads_give_the_same_bits(backend, jobs):
    expected = [bits(job) for job in jobs]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(bits, jobs * 4)) == expected * 4


@pytest.mark.unsanitized  # a child can inherit the lock of AddressSanitizer's allocator
def test_a_forked_child_repeats_a_threaded_fit():
    script = """
        import os, signal, threading

        X = np.random.default_rng(0).standard_normal((20_000, 40))
        def fit():
            return rk.solve(X, X[:, 0], 1.0).coef.tobytes()

        def fit_in_child():
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(fit() != expected)
            print(os.waitpid(child, 0)[1])

        def keep_fitting():
            while not stop.is_set():
                fit()

        expected, stop = fit(), threading.Event()
        fit_in_child()
        busy = threading.Thread(target=keep_fitting)
        busy.start()
        for _ in range(5):
            fit_in_child()
        stop.set()
        busy.join()
        assert fit() == expected
    """
    assert run(IMPORTS, script, OMP_NUM_THREADS="3").split() == ["0"] * 6


@pytest.mark.parametrize("threads", ["1", "3"])
def test_ctrl_c_stops_a_call_that_would_take_hours(threads):
    # The timer is a Python thread, so it can only fire if the call has released the GIL.
    script = """
        import signal, threading

        signal.signal(signal.SIGINT, signal.default_int_handler)
        def ones(*shape):
            return np.broadcast_to(1.0, shape)

        n = 10**12
        for arguments in [
            {},
            {"sample_weight": 2.0, "fit_intercept": True},
            {"sample_weight": ones(n, 2)},
            {"nan_policy": "omit"},
            {"noise_covariance": np.broadcast_to(np.eye(2), (n, 2, 2))},
        ]:
            try:
                threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
                rk.solve(ones(n, 30), ones(n, 2), 1.0, **arguments)
            except KeyboardInterrupt:
                print(rk.solve(ones(100_000, 30), ones(100_000), 1e6).coef.sum())
    """
    sums = [float(line) for line in run(IMPORTS, script, OMP_NUM_THREADS=threads).split()]
    assert sums == pytest.approx([0.75] * 5)


@pytest.mark.parametrize(
    "start",
    [
        "from gevent import monkey; monkey.patch_all(); import ridgekit",
        "import ridgekit; from gevent import monkey; monkey.patch_all()",
        "import threading; t = threading.Thread(target=__import__, args=['ridgekit']); "
        "t.start(); t.join()",
    ],
)
def test_a_signal_stops_a_call_under_gevent_or_after_an_import_on_another_thread(start):
    script = """
        import signal

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.4)  # after several polls
        try:
            rk.solve(np.broadcast_to(1.0, (10**12, 30)), np.broadcast_to(1.0, 10**12), 1.0)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run(start, IMPORTS, script) == "stopped\n"


@pytest.mark.unsanitized
def test_the_interpreter_exits_while_a_daemon_thread_fits():
    script = """
        import threading

        X, started = np.random.default_rng(0).standard_normal((5000, 40)), threading.Event()
        def keep_fitting():
            while True:
                rk.solve(X, X[:, 0], 1.0)
                started.set()

        threading.Thread(target=keep_fitting, daemon=True).start()
        print(started.wait())
    """
    assert run(IMPORTS, script) == "True\n"


def ones(*shape):
    return np.broadcast_to(1.0, shape)


@pytest.mark.parametrize(
    "arguments",
    [
        {"X": ones(10**6, 10**6), "Y": ones(10**6)},
        {"X": ones(10**6, 2 * 10**6), "Y": ones(10**6)},
        {"X": ones(2, 10**6), "Y": ones(2), "prior_precision": ones(10**6, 10**6)},
        {"X": ones(2, 10**5), "Y": ones(2, 20), "noise_precision": np.tile(np.eye(20), (2, 1, 1))},
        {"X": ones(2, 10**6), "Y": ones(2, 10**6)},
    ],
    ids=["primal", "dual", "full prior", "coupled", "coefficients"],
)
@pytest.mark.unsanitized
def test_a_job_of_terabytes_is_refused_with_its_size_and_a_way_out(arguments):
    with pytest.raises(MemoryError, match=r"needs [\d.]+ GB .* is available; \w+"):
        rk.solve(**arguments, alpha=1.0)


@linux_only
@pytest.mark.unsanitized
@pytest.mark.parametrize(("limit", "field"), [("RLIMIT_AS", "VmSize"), ("RLIMIT_DATA", "VmData")])
def test_a_limit_on_memory_is_respected(limit, field):
    script = f"""
        import resource

        cap = bytes_of("{field}") + 300_000_000
        resource.setrlimit(resource.{limit}, (cap, cap))
        for n, p in [(9000, 8000), (8000, 9000), (100_000, 30)]:
            try:
                print(rk.solve(np.broadcast_to(1.0, (n, p)), np.ones(n), 1e6).coef.sum())
            except MemoryError as error:
                print(error)
    """
    *refusals, small = run(IMPORTS, BYTES_OF, script, OMP_NUM_THREADS="2").splitlines()
    assert len(refusals) == 2
    for refusal in refusals:
        needed, available = map(float, re.findall(r"([\d.]+) GB", refusal))
        assert available <= 0.3 < needed
    assert float(small) == pytest.approx(0.75)


@linux_only
@pytest.mark.unsanitized
def test_a_million_rows_are_read_in_place():
    script = """
        import json

        n, p = 1_000_000, 50
        rng = np.random.default_rng(0)
        memory, y = np.ones(8 * (n + 2) * p + 1, np.uint8), rng.uniform(1, 2, n)
        values = rng.integers(0, 100, 100_003)
        before, extra = bytes_of("VmRSS"), {}
        for code, offset in [("f8", 0), ("f4", 0), (">f8", 1), ("i8", 0), ("f2", 0), ("u1", 0)]:
            flat = np.ndarray((n + 2) * p, code, memory, offset)
            typed = values.astype(code)
            for start in range(0, len(flat), len(typed)):
                flat[start : start + len(typed)] = typed[: len(flat) - start]
            layouts = {
                "C": flat[: n * p].reshape(n, p),
                "F": flat[: n * p].reshape(p, n).T,
                "strided": np.lib.stride_tricks.sliding_window_view(flat, 2 * p)[::p, ::-2][:n],
            }
            for layout, X in layouts.items():
                rk.solve(X, y, 1.0, sample_weight=y, fit_intercept=True)
                extra[f"{code} {layout}"] = bytes_of("VmHWM") - before
        X = memory[: 8 * n * p].view("f8").reshape(n, p)
        rng.random(out=X)
        X[5, 5] = np.nan
        rk.solve(X, y, 1.0, nan_policy="omit")
        extra["omit"] = bytes_of("VmHWM") - before
        X[:, 5] = 0
        X[:, 5] += y
        X[:, 6] *= 1e-7
        X[:, 6] += y
        assert rk.solve(X, y, 0.0).method.startswith("qr")
        extra["qr"] = bytes_of("VmHWM") - before
        print(json.dumps(extra))
    """
    extra = json.loads(run(IMPORTS, BYTES_OF, script, OMP_NUM_THREADS="2"))
    assert max(extra.values()) < 30e6, extra


def test_show_config(isa, capsys):
    rk.show_config()
    shown = config(capsys.readouterr().out)
    assert shown["ridgekit"] == rk.__version__
    assert shown["instruction set"].startswith(_native.core.instruction_set)
    assert int(shown["threads"]) >= 1
    assert shown["Eigen"] == _native.core.eigen_version


@pytest.mark.parametrize("name", ["", *_native.available_instruction_sets()])
def test_ridgekit_isa_overrides_the_widest_instruction_set(name):
    shown = config(run(IMPORTS, "rk.show_config()", RIDGEKIT_ISA=name))
    expected = name or _native.available_instruction_sets()[-1]
    assert shown["instruction set"].startswith(f"{expected},")


def test_an_unknown_instruction_set_is_refused_with_the_choices():
    script = """
        try:
            import ridgekit
        except ImportError as error:
            print(error)
    """
    message = run(script, RIDGEKIT_ISA="sse9")
    for word in ("RIDGEKIT_ISA", "sse9", *_native.available_instruction_sets()):
        assert word in message


def test_threadpoolctl_sets_and_restores_the_threads(capsys):
    def reported():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "ridgekit"}

    before = reported()
    for user_api in ("ridgekit", None):
        with threadpool_limits(5, user_api=user_api):
            rk.show_config()
            assert reported() == {5}
        assert config(capsys.readouterr().out)["threads"] == "5"
        assert reported() == before


@linux_only
@pytest.mark.parametrize(("setting", "expected"), [("3", 3), ("3,1", 3), ("", 1), ("many", 1)])
@pytest.mark.unsanitized
def test_threads_follow_threadpoolctl_then_the_environment_then_the_processors(setting, expected):
    script = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import numpy as np, ridgekit as rk, threadpoolctl

        X = np.ones((50_000, 40))
        others = len(os.listdir("/proc/self/task")) - 1
        def count_threads():
            rk.solve(X, X[:, 0], 1e6)
            print(len(os.listdir("/proc/self/task")) - others)

        with threadpoolctl.threadpool_limits(1, user_api="ridgekit"):
            count_threads()
        count_threads()
        with threadpoolctl.threadpool_limits(4, user_api="ridgekit"):
            count_threads()
    """
    assert run(script, OMP_NUM_THREADS=setting).split() == ["1", str(expected), "4"]


V1 = "4:memory:/a/b\n3:cpuset:/c\n2:cpu,cpuacct:/a/b\n0::/"


def version_1_quota(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("groups", "files", "processors", "memory"),
    [
        ("", {}, np.inf, np.inf),
        ("0::/", {"cpu.max": "200000 100000", "memory.max": 4096}, 2, 4096),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, np.inf, np.inf),
        ("0::/", {"cpu.max": "1000 100000"}, 1, np.inf),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "125000 50000"}, 3, np.inf),
        ("0::/a:b", {"a:b/cpu.max": "100 100", "cpu.max": "800 100", "memory.max": 9}, 1, 9),
        ("0::/a", {"b/cpu.max": "100 100", "a/cpu.max": ""}, np.inf, np.inf),
        (V1, version_1_quota("cpu/a/b", -1) | {"memory/a/memory.limit_in_bytes": 7}, np.inf, 7),
        (V1, version_1_quota("cpu/a/b", 400_000) | version_1_quota("cpu/a", 150_000), 2, np.inf),
        (V1, version_1_quota("cpu", 6_400_000) | version_1_quota("cpu/c", 1000), 64, np.inf),
    ],
)
@linux_only
def test_the_quotas_of_a_container(tmp_path, monkeypatch, groups, files, processors, memory):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**files, "proc/self/cgroup": groups}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    core, root = _native.core, str(tmp_path)
    assert (core.processor_quota(root), core.memory_quota(root)) == (processors, memory)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert core.default_thread_limit(root) == min(processors, len(os.sched_getaffinity(0)))
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert core.default_thread_limit(root) == 5


@linux_only
@pytest.mark.unsanitized
def test_a_thread_limit_holds_in_the_first_eigenproblem():
    script = """
        import os, pickle, sys, threadpoolctl

        X = np.random.default_rng(0).standard_normal((500, 300))
        def bits():
            result = rk.cross_validate(X, X[:, 0] ** 2, np.geomspace(0.1, 100, 9))
            return pickle.dumps(result)

        before = os.listdir("/proc/self/task")
        with threadpoolctl.threadpool_limits(1):
            print(bits() == bits(), os.listdir("/proc/self/task") == before, "scipy" in sys.modules)
    """
    assert run(IMPORTS, script, OMP_NUM_THREADS="2") == "True True False\n"


def test_importing_and_fitting_load_no_heavy_library():
    script = """
        import sys

        repr(rk.solve([[1], [2]], [1, None], 1, nan_policy="omit").predict([[3]]))
        print(*sys.modules)
    """
    loaded = set(run(IMPORTS, script).split())
    assert "ridgekit" in loaded
    assert not loaded & {"sklearn", "narwhals", "pandas", "polars", "dask", "matplotlib"}
