import threadpoolctl

from . import _native


def show_config() -> None:
    """Print the version, instruction set, threads and LAPACK in use."""
    import scipy.linalg

    from . import __version__

    core = _native.core
    lapack = scipy.show_config(mode="dicts")["Build Dependencies"]["lapack"]
    pools = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
    blas_threads = max((pool["num_threads"] for pool in pools), default="unknown")
    available = ", ".join(_native.available_instruction_sets())
    print(f"ridgekit:        {__version__}")
    print(f"instruction set: {core.instruction_set}, {core.lanes} lanes (available: {available})")
    print(f"threads:         {core.thread_limit()}")
    print(f"Eigen:           {'.'.join(map(str, core.eigen_version))}")
    print(
        f"LAPACK:          {lapack['name']} {lapack['version']} from SciPy {scipy.__version__} "
        f"(threads: {blas_threads})"
    )
