"""Runs orders on the GPUs of this machine."""

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from autoptx.search.job import Finished, Notice, OnEvent
from autoptx.search.run_job import Order, carry_out
from autoptx.search.workers.machine import GpuWorker, Parts, Rig
from autoptx.search.workers.process import Stopped


class LocalCrew:
    """An order stays on one GPU, so that its timings can be compared."""

    def __init__(self, parts: Parts, ordinals: Sequence[int], emit: OnEvent) -> None:
        self._rig, self._emit = Rig(parts, ordinals), emit
        self.gpus = list(dict.fromkeys(worker.card.gpu for worker in self._rig.workers))

    def start(self, orders: Sequence[Order]) -> None:
        self._rig.start()
        queues = {gpu: deque(order for order in orders if order.gpu == gpu) for gpu in self.gpus}
        # A search has stretches that use one core or none, which other searches fill.
        per_gpu = max(2, 3 * self._rig.cores // 4 // len(self._rig.workers))
        for _ in range(per_gpu):
            for worker in self._rig.workers:
                queue = queues[worker.card.gpu]
                if first := _take(queue):
                    args = worker, first, queue
                    threading.Thread(target=self._work, args=args, daemon=True).start()

    def close(self) -> None:
        self._rig.close()

    def _work(self, worker: GpuWorker, order: Order | None, queue: deque[Order]) -> None:
        with suppress(Stopped):
            while order:
                outcome = carry_out(order, self._rig, worker, self._emit)
                if outcome.error and worker.unusable and (spare := self._spare_for(worker)):
                    self._emit(Notice(f"{worker.unusable}; its work goes to {spare}"))
                    worker = spare
                    continue
                self._emit(Finished(order.index, outcome))
                order = _take(queue)

    def _spare_for(self, broken: GpuWorker) -> GpuWorker | None:
        alike = [each for each in self._rig.workers if each.card.gpu == broken.card.gpu]
        return next((each for each in alike if not each.unusable), None)


def _take(queue: deque[Order]) -> Order | None:
    try:
        return queue.popleft()
    except IndexError:
        return None
