"""Calls that meet another thread's import, a fork or the interpreter's exit."""

import sys
import types

import numpy as np
import pytest

import ridgekit as rk
from fresh import IMPORTS, run


@pytest.mark.parametrize(
    "module",
    ["pandas", "pandas.api.extensions", "pandas.api.typing", "polars", "scipy.sparse", "numpy.ma"],
)
def test_a_library_that_is_half_imported_is_ignored(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, types.ModuleType(module))
    X, y = [[1], [2], [3]], [2, 4, None]
    assert rk.solve(X, y, 0, nan_policy="omit").predict([[4]]) == pytest.approx([8])
    assert rk.Accumulator().update(X[:2], y[:2]).solve(0).coef == pytest.approx([2])
    groups = rk.solve_groups(X, [2, 4, 9], np.array(["a", "a", "b"], object), 0)
    assert groups.coef.ravel() == pytest.approx([2, 3])


def test_threads_may_all_be_the_first_to_import():
    script = """
        import sys, threading
        from concurrent.futures import ThreadPoolExecutor, wait

        sys.setswitchinterval(1e-4)
        names = ["Ridge", "Lasso", "KernelRidge", "RidgeCV", "LinearRegression"]
        start = threading.Barrier(len(names) + 1)
        def first_use(name):
            start.wait()
            return __import__(name) if name == "sklearn" else getattr(rk, name)

        with ThreadPoolExecutor(start.parties) as pool:
            uses = [pool.submit(first_use, name) for name in ["sklearn", *names]]
            # Without the pause, this loop would win the GIL back before an importing thread woke.
            while wait(uses, timeout=0.002).not_done:
                assert abs(rk.solve([[1], [2]], [2, 4], 0).coef[0] - 2) < 1e-14
        print(*(use.result().__name__ for use in uses))
    """
    assert run(IMPORTS, script) == "sklearn Ridge Lasso KernelRidge RidgeCV LinearRegression\n"


@pytest.mark.unsanitized
def test_a_child_forked_during_an_update_can_update():
    script = """
        import os, signal, threading
        from ridgekit import _native

        total = rk.Accumulator().update([[1]], [2])
        add_rows, inside, forked = _native.core.add_rows, threading.Event(), threading.Event()
        def add_rows_after_the_fork(*arguments):
            _native.core.add_rows = add_rows
            inside.set()
            forked.wait()
            return add_rows(*arguments)

        _native.core.add_rows = add_rows_after_the_fork
        busy = threading.Thread(target=total.update, args=([[1]] * 10, [2] * 10))
        busy.start()
        inside.wait()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(total.update([[3]], [6]).n_samples)
        forked.set()
        busy.join()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), total.n_samples)
    """
    assert run(IMPORTS, script) == "2 11\n"


@pytest.mark.unsanitized
@pytest.mark.parametrize("delay", [0, 0.02, 0.045, 0.1])
def test_the_interpreter_exits_during_the_first_call_of_a_daemon_thread(delay):
    script = f"""
        import threading, time

        X = np.random.default_rng(0).standard_normal((1500, 700))
        arguments = (X, X[:, 0], np.geomspace(0.1, 100, 9))
        threading.Thread(target=rk.cross_validate, args=arguments, daemon=True).start()
        time.sleep({delay})
        print("leaving")
    """
    assert run(IMPORTS, script, OMP_NUM_THREADS="2") == "leaving\n"
