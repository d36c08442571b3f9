"""Turns the misses that solvers recorded into work, and clears those that are then served.

The reader writes the spool: one small JSON file for each request, and `HASH.npy` for each matrix,
or `HASH.npz` for one with a side over 4096 and for a function.
"""

import json
import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from autoptx.cache.publish import first_bytes, remove_abandoned
from autoptx.errors import UsageError
from autoptx.lookup.choice import REACH
from autoptx.lookup.errors import Damage, Miss, RequestError
from autoptx.lookup.find import open_cache
from autoptx.lookup.gpu import Gpu, match_gpus
from autoptx.lookup.paths import FilePath, absolute_path, make_folder
from autoptx.lookup.ranges import join_ranges
from autoptx.matrix import load_matrix
from autoptx.options import lookup_arguments, make_problem, parse_align, parse_sizes
from autoptx.problem.computation import Computation
from autoptx.problem.forms import forms
from autoptx.problem.function import Function
from autoptx.problem.function_file import load_function
from autoptx.problem.results import Ranges

POLL_SECONDS = 1.0
_REQUEST_NAME = re.compile(r"[0-9a-f]{64}\.json")
_PARTIAL_NAME = r"\.[0-9a-f]{32}\.partial"
_FUNCTION_FORMAT = 3
_MATRIX_SUFFIXES = {1: ".npy", 2: ".npz", _FUNCTION_FORMAT: ".npz"}  # by the format of the request
_MAX_REQUEST_BYTES = 1 << 16


@dataclass(frozen=True)
class Demand:
    """What the requests for one problem add up to."""

    problem: Computation
    ranges: Ranges
    align: int
    label: str


@dataclass(frozen=True)
class _RecordedMiss:
    file: Path
    problem: Computation
    n: int
    align: int
    gpu: str | Gpu | None
    exact: bool
    suffix: str  # of the matrix's file


def serve_pending(
    directory: FilePath,
    cache: FilePath | None,
    gpus: Sequence[Gpu],
    tune: Callable[[list[Demand]], object],
    *,
    watch: bool = False,
    notify: Callable[[str], object],
) -> int:
    """Have `tune` fill the cache for the spool's requests. Returns how many could not be served.

    `gpus` are those that `tune` uses; requests for any other stay for another service. A request
    that is served is deleted, and one that fails is renamed to `*.failed`. With `watch`, this
    goes on until it is interrupted.
    """
    folder = Path(absolute_path(directory))
    if watch and not folder.exists():
        make_folder(str(folder))  # the service may start before any solver
    if not folder.is_dir():
        raise UsageError(f"the spool {directory} is not a directory")
    service = _Service(folder, cache, gpus, notify)
    while True:
        requests = service.collect()
        if requests:
            _tune_all_that_can_be(_demands(requests), tune, notify)
            service.settle(requests)
        elif watch:
            time.sleep(POLL_SECONDS)
        else:
            notify(f"nothing to tune in {directory}")
        if not watch:
            return service.failures


def _tune_all_that_can_be(
    demands: list[Demand], tune: Callable[[list[Demand]], object], notify: Callable[[str], object]
) -> None:
    """If `tune` refuses the lot, try each alone. Failures of the GPU or the disk stop them all."""
    try:
        tune(demands)
    except (UsageError, RequestError, Damage) as error:
        if len(demands) == 1:
            notify(f"{demands[0].label}: {error}")
            return
        for demand in demands:
            _tune_all_that_can_be([demand], tune, notify)


class _Service:
    def __init__(
        self,
        folder: Path,
        cache: FilePath | None,
        gpus: Sequence[Gpu],
        notify: Callable[[str], object],
    ) -> None:
        self._folder, self._gpus, self._notify = folder, gpus, notify
        self._cache = open_cache(cache)
        self._passed_over: set[Path] = set()  # for other GPUs, or not ours to rename or remove
        self.failures = 0

    def collect(self) -> list[_RecordedMiss]:
        """The requests that still miss, and that these GPUs can serve."""
        problems: dict[str, Computation] = {}  # a thousand ranks ask for the same few
        requests, elsewhere = [], set()
        remove_abandoned(self._folder, _PARTIAL_NAME)
        for file in sorted(set(self._folder.iterdir()) - self._passed_over):
            if not _REQUEST_NAME.fullmatch(file.name):
                continue
            try:
                request = _read_request(file, problems)
            except Exception as error:  # any user's job may have written anything here
                self._fail(file, f"it cannot be read ({error})")
                continue
            if not self._gpus_for(request):
                self._passed_over.add(file)
                elsewhere.add(str(request.gpu))
            elif self._why_not_served(request):
                requests.append(request)
            else:
                self._remove(file)
        for gpu in sorted(elsewhere):
            self._notify(f"requests for {gpu} stay in {self._folder}: no such GPU is in use here")
        return requests

    def settle(self, requests: list[_RecordedMiss]) -> None:
        for request in requests:
            reason = self._why_not_served(request)
            if reason and not self._is_served_in_parts(request):
                self._fail(request.file, reason)
            else:
                self._remove(request.file)

    def _gpus_for(self, request: _RecordedMiss) -> list[Gpu]:
        if isinstance(request.gpu, str):
            return match_gpus(request.gpu, self._gpus)
        return [gpu for gpu in self._gpus if request.gpu in (gpu, None)]

    def _why_not_served(self, request: _RecordedMiss) -> str:
        how: dict[str, Any] = {"n": request.n, "align": request.align, "exact": request.exact}
        subject, options = lookup_arguments(request.problem)
        try:
            for gpu in self._gpus_for(request):
                self._cache.find(subject, gpu=gpu, **how, **options)
        except Miss as miss:
            return miss.reason
        except (RequestError, Damage) as error:
            return str(error)
        return ""

    def _is_served_in_parts(self, request: _RecordedMiss) -> bool:
        """Whether it is for a function that the cache has as several kernels."""
        return isinstance(request.problem, Function) and any(
            not any(self._why_not_served(replace(request, problem=x.problem)) for x in form.stages)
            for form in forms(request.problem)
        )

    def _remove(self, file: Path) -> None:
        try:
            file.unlink(missing_ok=True)
        except OSError:
            self._passed_over.add(file)

    def _fail(self, file: Path, reason: str) -> None:
        try:
            self._notify(f"set aside {file.replace(file.with_suffix('.failed'))}: {reason}")
        except FileNotFoundError:  # another service has dealt with it
            return
        except OSError as error:
            self._passed_over.add(file)
            self._notify(f"passed over {file}, which cannot be renamed ({error}): {reason}")
        self.failures += 1


def _read_request(file: Path, problems: dict[str, Computation]) -> _RecordedMiss:
    if not (text := first_bytes(file, _MAX_REQUEST_BYTES)):
        raise ValueError("it is empty, closed to this user, or not a regular file")
    fields: dict[str, Any] = json.loads(text)
    if fields["format"] not in _MATRIX_SUFFIXES:
        raise ValueError(f"its format is {fields['format']}, and this autoptx knows only 1 to 3")
    matrix, options, gpu = fields["matrix"], fields["options"], fields["gpu"]
    if not re.fullmatch("[0-9a-f]{64}", matrix):
        raise ValueError("its matrix is not named by a hash")
    key = json.dumps([matrix, options])
    stored = file.with_name(matrix + _MATRIX_SUFFIXES[fields["format"]])
    if key not in problems:
        if not stored.is_file():  # a FIFO would never end
            raise ValueError(f"{stored.name} is missing, or is not a regular file")
        is_function = fields["format"] == _FUNCTION_FORMAT
        problems[key] = (
            load_function(stored) if is_function else make_problem(load_matrix(stored), **options)
        )
    if problems[key].hash != matrix:
        raise ValueError(f"{stored.name} does not hold the matrix of that hash")
    if not isinstance(gpu, str | None):
        name, (major, minor), sm_count = gpu
        gpu = Gpu(name, (major, minor), sm_count)
    ((n, _),) = parse_sizes(fields["n"])
    return _RecordedMiss(
        file,
        problems[key],
        n,
        parse_align(fields["align"]),
        gpu,
        bool(fields["exact"]),
        stored.suffix,
    )


def _demands(requests: list[_RecordedMiss]) -> list[Demand]:
    sizes = defaultdict(set)
    for request in requests:
        sizes[request.problem, request.align, request.suffix].add((request.n, request.n))
    # Ranks differ a little in n, and one range is far quicker to tune than each of them.
    return [
        Demand(problem, join_ranges(wanted, REACH), align, problem.hash[:12] + suffix)
        for (problem, align, suffix), wanted in sizes.items()
    ]
