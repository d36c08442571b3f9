"""Calls functions in a child process that may hang, crash or be killed, and is then replaced.

`multiprocessing` would import the user's main script again in each child, and Dask's workers may
not use it at all.
"""

import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, TypeVar

from autoptx.problem.computation import Computation, matrix_bytes
from autoptx.search.workers.child import Child
from autoptx.search.workers.forks import fork_on_request
from autoptx.search.workers.spawn import Role, spawn

T = TypeVar("T")

# A child remembers the latest problems, and with them what it has worked out about each.
_KEPT_PROBLEMS = 24  # twice the jobs that run at once on 16 cores
KEPT_BYTES = 256 << 20  # two of the largest dense matrices
# Plans are many small objects with few cycles, which Python by default searches every 700.
_ALLOCATIONS_PER_COLLECTION = 100_000

_worked_out: dict[Computation, dict[Hashable, Any]] = {}


def per_problem(function: Callable[..., T]) -> Callable[..., T]:
    """Cache `function(problem, *args)` until the child forgets the problem."""

    def cached(problem: Computation, *args: Hashable) -> T:
        results: dict[Hashable, T] = _worked_out.setdefault(problem, {})
        if (function, args) not in results:
            results[function, args] = function(problem, *args)
        return results[function, args]

    return cached


def forget_results(*, but_for: Collection[Computation] = ()) -> None:
    """Empty the caches of `per_problem`."""
    for problem in _worked_out.keys() - but_for:
        del _worked_out[problem]


class Stopped(BaseException):
    """The search has been shut down. What handles the failure of a task must not catch this."""


class ProcessHung(Exception):
    """A call ran out of time."""


class ProcessDied(Exception):
    """A call ended with the process."""

    def __init__(self, status: int) -> None:
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        super().__init__(f"the worker process ended: {cause}")
        self.killed = status == -signal.SIGKILL  # which is how Linux frees memory


class _Remembered(NamedTuple):
    key: int
    problem: Computation | None  # None if the child has it
    kept: tuple[int, ...]


class Process:
    """A child that runs calls. One thread at a time may `call`, and any may `kill` or `close`."""

    def __init__(self, role: Role) -> None:
        self._role = role
        self._lock = threading.Lock()
        self._child: Child | None = None
        self._problems: dict[int, Computation] = {}
        self._killed = self._closed = False

    def knows(self, problem: Computation) -> bool:
        return id(problem) in self._problems

    def start(self) -> bool:
        """Make sure that a child is running. Returns whether it is a new one."""
        if self._child and (self._killed or self._child.has_died):
            self._reap()
        with self._lock:
            if self._closed:
                raise Stopped
            if self._child:
                return False
            self._child, self._killed = spawn(self._role), False
            return True

    def call(self, function: Callable[..., T], *args: Any, timeout: float | None = None) -> T:
        """Return or raise what `function(*args)` does in the child."""
        self.start()
        assert self._child
        connection = self._child.connection
        if args and isinstance(args[0], Computation):
            args = (self._remember(args[0]), *args[1:])
        try:
            connection.send((function, args))
            if not connection.poll(timeout):
                self._reap()
                raise ProcessHung(f"no answer in {timeout:.0f} s")
            value: T
            value, error = connection.recv()
        except (EOFError, OSError):
            status = self._reap()
            raise (Stopped() if self._closed else ProcessDied(status)) from None
        if error:
            raise error
        return value

    def kill(self) -> None:
        """End the child and all that it started. The next call gets a new one."""
        with self._lock:
            if self._child:
                self._killed = True
                self._child.kill()

    def close(self) -> None:
        """Kill the child for good. `join` waits for it."""
        self._closed = True
        self.kill()

    def join(self) -> None:
        """Wait for the child to end. Call it after `close`, once no call is in progress."""
        if self._child:
            self._reap()

    def _reap(self) -> int:
        with self._lock:
            assert self._child
            child, self._child = self._child, None
        self._problems = {}
        return child.end()

    def _remember(self, problem: Computation) -> _Remembered:
        known = self._problems.pop(id(problem), None) is not None
        while (
            len(self._problems) >= _KEPT_PROBLEMS
            or sum(map(matrix_bytes, self._problems.values())) > KEPT_BYTES
        ):
            del self._problems[next(iter(self._problems))]
        self._problems[id(problem)] = problem
        return _Remembered(id(problem), None if known else problem, tuple(self._problems))


def serve() -> None:
    """The child's main function."""
    descriptor, module, prepare = sys.argv[1:]
    threading.Thread(target=_die_with_parent, daemon=True).start()
    connection, tasks = Connection(int(descriptor)), import_module(module)
    if prepare and not connection.poll():
        getattr(tasks, prepare)()
    _answer_calls(connection)


def serve_forks() -> None:
    """The main function of a server in `forks.py`, and so of its copies."""
    descriptor, module, prepare = sys.argv[1:]
    getattr(import_module(module), prepare)()
    connection = fork_on_request(Connection(int(descriptor)))
    threading.Thread(target=_die_with_parent, daemon=True).start()
    _answer_calls(connection)


def _answer_calls(connection: Connection) -> None:
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    gc.enable()
    problems: dict[int, Computation] = {}
    with suppress(EOFError, ConnectionError):
        while True:
            function, args = connection.recv()
            if args and isinstance(args[0], _Remembered):
                key, problem, kept = args[0]
                problems[key] = problem or problems[key]
                problems = {key: problems[key] for key in kept}
                forget_results(but_for=problems.values())
                args = (problems[key], *args[1:])
            connection.send(_attempt(function, args))


def _attempt(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, Exception | None]:
    try:
        return function(*args), None
    except Exception as error:
        error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        return None, error


def _die_with_parent() -> None:
    # Nothing is ever written to this pipe, which closes however the parent ends.
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)
