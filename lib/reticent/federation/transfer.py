"""Moves chunks on several threads, so that computing and sending overlap, and resumes where it stopped."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from reticent.federation.chunks import Chunk
from reticent.federation.link import Link


class Transfer:
    def __init__(self, chunks: int, threads: int) -> None:
        self._left = set(range(chunks))
        self._threads = min(threads, chunks)
        self._unacknowledged: dict[int, Chunk] = {}

    def run(self, work: Callable[[int], None]) -> None:
        """Does `work` for each chunk that is not yet done. The first error stops it, and is raised."""
        failed = threading.Event()

        def attempt(index: int) -> None:
            if failed.is_set():
                return
            try:
                work(index)
            except BaseException:
                failed.set()
                raise
            self._left.remove(index)

        if self._threads == 1:
            for index in sorted(self._left):
                attempt(index)
            return
        with ThreadPoolExecutor(self._threads) as pool:
            futures = [pool.submit(attempt, index) for index in sorted(self._left)]
        for future in futures:
            future.result()

    def send(self, link: Link, make: Callable[[int], Chunk]) -> None:
        """Each chunk is made once. Until it is acknowledged, every retry sends the same bytes."""

        def work(index: int) -> None:
            if index not in self._unacknowledged:
                self._unacknowledged[index] = make(index)
            link.put_chunk(self._unacknowledged[index])
            del self._unacknowledged[index]

        self.run(work)
