from . import _native


def show_config() -> None:
    """Print the version, instruction set, threads and Eigen in use."""
    from . import __version__

    core = _native.core
    available = ", ".join(_native.available_instruction_sets())
    print(f"ridgekit:        {__version__}")
    print(f"instruction set: {core.instruction_set}, {core.lanes} lanes (available: {available})")
    print(f"threads:         {core.thread_limit()}")
    print(f"Eigen:           {core.eigen_version}")
