"""Makes workers as copies of one server process, which has done their imports.

Importing takes longer than building a small kernel, and slows the search if every core does it.
The server is sent either a worker's connection, for which it forks, or a pid, for which it waits.
"""

import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe

from autoptx.search.workers.child import Child


class Forks:
    """Runs a server while any of its workers does, and replaces one that has died."""

    def __init__(self, start_server: Callable[[], Child]) -> None:
        self._start_server, self._lock = start_server, threading.RLock()
        self._server: Child | None = None
        self._users = 0

    @contextmanager
    def running(self) -> Iterator[Child]:
        with self._lock:
            if self._server and self._server.has_died:
                self._stop()
            self._server = server = self._server or self._start_server()
            self._users += 1
        try:
            yield server
        finally:
            self._release()

    def fork(self) -> Child:
        """A new worker, or an OSError. The first waits for the server's imports."""
        ours, theirs = Pipe()
        with theirs, self._lock, self.running() as server:
            server.connection.send(None)
            with _socket_of(server.connection) as carrier:
                socket.send_fds(carrier, [b"\0"], [theirs.fileno()])
            try:
                pid = server.connection.recv()
            except EOFError:
                raise OSError("the process that starts the workers has ended") from None
            self._users += 1
        return Child(pid, ours, partial(self._wait, server, pid))

    def _wait(self, server: Child, pid: int) -> int:
        try:
            with self._lock:
                server.connection.send(pid)
                return int(server.connection.recv())
        except (EOFError, OSError):  # the status was lost with the server
            return -signal.SIGKILL
        finally:
            self._release()

    def _release(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stop()

    def _stop(self) -> None:
        server, self._server = self._server, None
        if server:
            server.end()


def fork_on_request(requests: Connection) -> Connection:
    """The server's loop. It returns only in each new worker, with that worker's connection."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if the program ignores it, no status is kept
    with requests, suppress(EOFError, ConnectionError):
        while True:
            if pid := requests.recv():
                requests.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                continue
            with _socket_of(requests) as carrier:
                _, descriptors, _, _ = socket.recv_fds(carrier, 1, 1)
            for descriptor in descriptors:
                if not (pid := os.fork()):
                    return Connection(descriptor)
                os.close(descriptor)
                os.setpgid(pid, pid)
                requests.send(pid)
    sys.exit()


def _socket_of(connection: Connection) -> socket.socket:
    """Only a socket can pass a file descriptor."""
    carrier = socket.socket(fileno=os.dup(connection.fileno()))
    carrier.setblocking(True)  # or a program's default timeout would apply to the connection too
    return carrier
