"""Workers that are started before the search that needs them, or forked."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from autoptx.search.workers.process import Process, ProcessDied
from autoptx.search.workers.spawn import BUILDER, workers_started_early


@contextmanager
def builder():
    process = Process(BUILDER)
    try:
        yield process
    finally:
        process.close()
        process.join()


def children():
    stats = Path("/proc").glob("[0-9]*/stat")
    return {int(stat.parent.name) for stat in stats if parent_of(stat) == os.getpid()}


def parent_of(stat):
    try:
        return int(stat.read_text().rpartition(")")[2].split()[1])
    except OSError:
        return None


def test_a_search_takes_an_early_worker_and_the_others_are_ended():
    before = children()
    with builder() as process:
        with workers_started_early():
            with workers_started_early():
                early = children() - before
            server = process.call(os.getppid)
        assert len(early) == 2 and children() - before == {server} < early
        assert process.call(os.nice, 0) == min(19, os.nice(0) + BUILDER.nice)
    assert children() <= before


def test_builders_share_a_server_and_each_dies_alone_with_its_own_status():
    socket.setdefaulttimeout(0.001)
    try:
        with builder() as first, builder() as second:
            server, survivor = first.call(os.getppid), second.call(os.getpid)
            assert second.call(os.getpgrp) == survivor
            with pytest.raises(ProcessDied, match="status 7"):
                first.call(os._exit, 7)
            assert first.call(os.getppid) == second.call(os.getppid) == server
            assert second.call(os.getpid) == survivor
    finally:
        socket.setdefaulttimeout(None)


def test_a_program_that_ignores_sigchld_still_learns_how_a_builder_ended():
    previous = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        with builder() as process, pytest.raises(ProcessDied, match="status 7"):
            process.call(os._exit, 7)
    finally:
        signal.signal(signal.SIGCHLD, previous)


def test_a_server_that_is_killed_is_replaced():
    with builder() as first, builder() as second:
        server = first.call(os.getppid)
        os.kill(server, signal.SIGKILL)
        os.waitid(os.P_PID, server, os.WEXITED | os.WNOWAIT)
        assert second.call(os.getppid) in children() - {server}
        first.kill()
        assert first.call(os.getppid) == second.call(os.getppid)


def test_workers_can_be_started_before_anything_heavy_is_imported():
    code = (
        "import os, sys, autoptx.commands.tune as command, autoptx.search.workers.spawn as spawn\n"
        "spawn.workers_started_early = lambda: (print(*sys.modules, flush=True), os._exit(0))\n"
        "command.tune(['m0.mtx'])"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "autoptx.search.workers.spawn" in modules
    assert not {"numpy", "sqlalchemy", "mako", "rich", "cuda"} & set(modules)


def test_a_first_search_starts_its_workers_before_it_imports_the_planner():
    code = (
        "import os, sys, autoptx.search.entry as entry\n"
        "entry.workers_started_early = lambda: (print(*sys.modules, flush=True), os._exit(0))\n"
        "entry.tune_jobs([])"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "autoptx.search.job" in modules
    assert not {"autoptx.plan", "sqlalchemy", "mako"} & set(modules)
