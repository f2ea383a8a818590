"""The worker processes of the virtual clock: no more than this machine has cores."""

import asyncio
import time
from collections.abc import Callable, Iterable

from amr.cluster.layout import HostId
from amr.executors.processes.driver.worker_pool import Death, Heard, Heartbeat, WorkerPool, packed
from amr.executors.processes.protocol import messages as m
from amr.executors.virtual.efforts import Failure
from amr.model.errors import AmrError
from amr.model.settings.cores import usable_cores
from amr.records.pickling import unpack
from amr.tasks.recordings import Recording, Request

_Item = Heard | Heartbeat | AmrError


class TaskPool:
    """Gives each worker one request at a time, so that a death has only one culprit."""

    def __init__(
        self, make_pool: Callable[[Callable[[_Item], None]], WorkerPool], folder: str
    ) -> None:
        self._queue: asyncio.Queue[_Item] = asyncio.Queue()
        self._folder = folder
        self.workers = make_pool(self._queue.put_nowait)

    async def run(
        self, requests: Iterable[Request], tell: Callable[[Request | None], None]
    ) -> list[Recording | Failure]:
        """Return the outcome of each request."""
        waiting, pool = enumerate(requests), self.workers
        running: dict[HostId, tuple[int, Request, float]] = {}
        outcomes: dict[int, Recording | Failure] = {}

        def give_next(worker: HostId) -> None:
            if (numbered := next(waiting, None)) is not None:
                if worker not in pool.current:
                    pool.spawn(worker, "its worker", homes=[], faults=[], tells_progress=False)
                running[worker] = *numbered, time.monotonic()
                pool.send(worker, m.Work(packed((self._folder, numbered[1]))))

        for worker in range(usable_cores()):
            give_next(HostId(worker))
        while running:
            item = await self._queue.get()
            if isinstance(item, AmrError):
                raise item
            if isinstance(item, Heartbeat):
                pool.check_stalls()
                tell(None)
                continue
            message, host = await pool.handle(item), item.process.host
            if isinstance(message, Death | m.Finished) and host in running:
                number, request, began_s = running.pop(host)
                give_next(host)
                if isinstance(message, Death):
                    seconds = time.monotonic() - began_s
                    outcomes[number] = Failure(message.lost.reason, message.lost.error, seconds)
                else:
                    outcomes[number] = unpack(message.pickled)
                    tell(request)
        return [outcomes[number] for number in range(len(outcomes))]
