"""Starts worker processes. It imports little, so that a command can start them first of all."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import NamedTuple

from autoptx.lookup.gpu import attached_gpu
from autoptx.search.workers.child import Child
from autoptx.search.workers.forks import Forks

_BLAS_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Role(NamedTuple):
    """A child imports `module`, and calls the function `prepare` in it."""

    module: str
    prepare: str = ""
    nice: int = 0


# Builders give way, so that the process which drives the GPU never waits for a core.
BUILDER = Role("autoptx.search.workers.build_tasks", "prepare", nice=5)
GPU_WORKER = Role("autoptx.search.workers.gpu_tasks", "prepare")

# The driver does not survive a fork, so only builders are made that way.
_builders = Forks(lambda: _start(BUILDER, "serve_forks"))
_early_gpu_workers: list[Child] = []


def spawn(role: Role) -> Child:
    """A child that was started early, or else a new one."""
    if role == BUILDER:
        return _builders.fork()
    if role == GPU_WORKER:
        with suppress(IndexError):
            return _early_gpu_workers.pop()
    return _start(role)


@contextmanager
def workers_started_early() -> Iterator[None]:
    """Start a search's processes, and the driver, while this process does its imports.

    None opens the GPU until it is given work. Those that are never given any are ended.
    """
    if _early_gpu_workers:  # a caller has started them
        yield
        return
    # The driver's first call is slow. This one goes through ctypes, so other threads run meanwhile.
    starting = threading.Thread(target=attached_gpu)
    starting.start()
    try:
        with ExitStack() as stack:
            if sys.platform == "linux":
                with suppress(OSError):  # the search reports this, if there is one
                    stack.enter_context(_builders.running())
                    _early_gpu_workers.append(_start(GPU_WORKER))
            yield
    finally:
        starting.join()
        while _early_gpu_workers:
            _early_gpu_workers.pop().end()


def _start(role: Role, main: str = "serve") -> Child:
    ours, theirs = Pipe()
    package_home = str(Path(__file__).parents[3])
    path = os.pathsep.join([*map(os.path.abspath, sys.path), package_home])
    # The child gives way before its imports, which may compete with those of its parent.
    # They make no garbage, so the collector is off until they are done.
    code = f"import gc, os; gc.disable(); os.nice({role.nice})\n"
    code += f"from {__package__}.process import {main}; {main}()"
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", code, str(theirs.fileno()), role.module, role.prepare],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=os.environ | dict.fromkeys(_BLAS_THREADS, "1") | {"PYTHONPATH": path},
            process_group=0,  # Ctrl-C is the parent's to handle, and a kill takes ptxas along
        )

    def wait() -> int:
        process.communicate()
        return process.returncode

    return Child(process.pid, ours, wait)
