"""A refusal rests on what the method that would run needs."""

import pytest

from test_runtime import BYTES_OF, IMPORTS, linux_only, run

pytestmark = [linux_only, pytest.mark.unsanitized]

SETUP = """
    import os, resource
    from functools import partial
    import scipy.sparse as sp

    by_folds = partial(rk.cross_validate, cv=2)
    normal, alphas = np.random.default_rng(0).standard_normal, np.geomspace(1, 1e4, 15)
    def limit_memory(n_bytes):
        resource.setrlimit(resource.RLIMIT_DATA, (int(bytes_of("VmData") + n_bytes),) * 2)
"""

JOBS = {
    "wide leave-one-out": "rk.cross_validate, normal((100, 5000)), normal((100, 9000)), alphas",
    "tall leave-one-out": "rk.cross_validate, normal((300, 150)), normal((300, 4500)), alphas",
    "wide folds": "by_folds, normal((100, 5000)), normal((100, 9000)), alphas",
    "tall path": "rk.solve_path, normal((300, 200)), normal((300, 1500)), alphas",
    "wide path": "rk.solve_path, normal((50, 5000)), normal((50, 50)), alphas",
    "primal": "rk.solve, normal((2100, 2000)), normal(2100), 1e3",
    "dual": "rk.solve, normal((1500, 2000)), normal(1500), 1e3",
    "diagonal prior": "partial(rk.solve, prior_precision=np.eye(3000)), np.eye(1, 3000), [1], 1",
    "wide posterior": "rk.posterior, normal((100, 20_000)), normal(100), 1",
    "accumulator": "rk.Accumulator().update, normal((10, 2500)), normal(10)",
    "sparse": "rk.solve, sp.eye(200_000, format='csr'), normal((200_000, 4)), 1",
}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_a_job_runs_in_twice_the_memory_that_it_takes(job):
    script = f"""
        function, *arguments = {job}
        if (child := os.fork()) == 0:
            before = bytes_of("VmRSS")
            function(*arguments)
            os._exit(min(255, (bytes_of("VmHWM") - before) // 4_000_000 + 1))
        peak = 4e6 * os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        limit_memory(2 * peak)
        function(*arguments)
        print(peak)
    """
    assert 16e6 < float(run(IMPORTS, BYTES_OF, SETUP, script, OMP_NUM_THREADS="1")) < 1e9


def test_an_iteration_warns_only_when_no_factor_fits():
    script = """
        import warnings

        n = 3001
        X = sp.dia_array((np.outer([1, -2, 1], np.ones(n)), [-1, 0, 1]), shape=(n, n)).tocsr()
        limit_memory(1e8)
        with warnings.catch_warnings(record=True) as caught:
            print(rk.solve(X, normal(n), 1e-14).method, *(own.category.__name__ for own in caught))
    """
    method, warning = run(IMPORTS, BYTES_OF, SETUP, script, OMP_NUM_THREADS="1").split()
    assert method.endswith("unconverged")
    assert warning == "ConvergenceWarning"
