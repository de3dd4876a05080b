"""Search with policy beside bare FAISS, and the compressed index beside both.

python benchmarks/retrieval.py [--vectors 1000000] [--folder DIR]

Everything goes through `Index`, with its locks, its access log and its reads of text. Only the encoder is
left out. A million vectors need 2 GB of disk and 4 GB of memory.
"""

import argparse
import gc
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache, partial
from pathlib import Path

import faiss
import numpy as np
import psutil

from reticent.retrieval import Document, Index
from reticent.retrieval.binding import Binding, Tower, Vectors
from reticent.settings.retrieval import SearchMethod

DIMENSIONS, GROUPS, TOPICS, K = 384, 1000, 200, 10
BLOCK = 8192
QUERY = 10**9  # vectors from this number on are never stored
NAMES = [f"group {number}" for number in range(GROUPS)]


class Synthetic:
    """Text "7" has vector 7: a topic's direction, plus noise with a decaying spectrum, at unit length."""

    def __init__(self) -> None:
        tower = Tower(name="synthetic", revision="", digest="synthetic", prefix="")
        self.binding = Binding(
            passage=tower, query=tower, pooling="mean", normalised=True, dimensions=DIMENSIONS
        )
        self.block = lru_cache(2)(self._block)
        spectrum = 1 / np.arange(10, 10 + DIMENSIONS)
        self._deviations = np.sqrt(spectrum / spectrum.sum()).astype(np.float32)
        self._topics = (
            np.random.default_rng(0).standard_normal((TOPICS, DIMENSIONS), np.float32) * self._deviations
        )

    def passages(self, texts: Sequence[str]) -> Vectors:
        return np.array([self.block(int(text) // BLOCK)[int(text) % BLOCK] for text in texts])

    queries = passages

    def _block(self, number: int) -> Vectors:
        draw = np.random.default_rng([1, number])
        noise = draw.standard_normal((BLOCK, DIMENSIONS), np.float32) * self._deviations
        vectors: Vectors = 0.6 * self._topics[draw.integers(TOPICS, size=BLOCK)] + 0.8 * noise
        faiss.normalize_L2(vectors)
        return vectors


def documents(count: int) -> Iterator[Document]:
    for number, pair in enumerate(np.random.default_rng(2).integers(GROUPS, size=(count, 2))):
        yield Document(str(number), str(number), frozenset(NAMES[group] for group in pair))


def build(folder: Path, count: int) -> float:
    began = time.process_time()
    Index.create(folder / "index", folder / "state", "exact", Synthetic()).add(documents(count))
    return time.process_time() - began


def load(folder: Path, method: SearchMethod, embedder: Synthetic) -> Index:
    gc.collect()
    process, began = psutil.Process(), time.process_time()
    before = process.memory_info().rss
    index = Index(folder / "index", method=method)
    index.use(embedder)
    index.refresh()
    grown = (process.memory_info().rss - before) / 2**20
    print(f"{method}: loaded in {time.process_time() - began:.1f} CPU s, into {grown:,.0f} MiB")
    return index


def race(runners: dict[str, Callable[[list[str]], object]], batches: Sequence[list[str]]) -> None:
    """They take turns, so that each meets the same load. The first is the yardstick."""
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in runners}
    for batch in batches:
        for name, run in runners.items():
            wall, cpu = time.perf_counter(), time.process_time()
            run(batch)
            times[name].append((time.perf_counter() - wall, time.process_time() - cpu))
    medians = {
        name: [statistics.median(column) for column in zip(*rows, strict=True)]
        for name, rows in times.items()
    }
    yardstick = next(iter(medians.values()))[1]
    for name, (wall, cpu) in medians.items():
        print(f"  {name:<42} {1000 * wall:8.1f} ms {1000 * cpu:8.1f} CPU ms {cpu / yardstick:7.3f} × bare")


def measure(folder: Path, count: int, queries: int) -> None:
    embedder = Synthetic()
    asked = [str(QUERY + number) for number in range(queries)]
    compressed = load(folder, "compressed", embedder)
    bare = faiss.IndexFlatIP(DIMENSIONS)
    for start in range(0, count, BLOCK):
        bare.add(embedder.block(start // BLOCK)[: count - start])
    print(f"bare FAISS: {count * DIMENSIONS * 4 / 2**20:,.0f} MiB of vectors")
    exact = load(folder, "exact", embedder)
    faiss.cvar.distance_compute_blas_threshold = 20 * DIMENSIONS  # by default it scans for each query
    cosines, truth = bare.search(embedder.queries(asked), K)
    print(
        f"mean cosine of the nearest {cosines[:, 0].mean():.2f}, and of the tenth {cosines[:, -1].mean():.2f}"
    )
    for index in (exact, compressed):
        found = index.search(asked, NAMES, K)
        right = sum(int(hit.id) in best for hits, best in zip(found, truth, strict=True) for hit in hits)
        print(f"{index.method}: recall@{K} {right / truth.size:.3f} over {queries} queries")

    draw = np.random.default_rng(3)
    runners: dict[str, Callable[[list[str]], object]] = {
        "bare FAISS flat": lambda batch: bare.search(embedder.queries(batch), K),
        "exact, all 1,000 groups": partial(exact.search, groups=NAMES, k=K),
        "exact, a new caller in 500 groups": lambda batch: exact.search(
            batch, draw.choice(NAMES, 500, False), K
        ),
        "exact, 10 groups": partial(exact.search, groups=NAMES[:10], k=K),
    }
    print(f"{queries} queries in one call:")
    race(runners, [asked])
    runners["compressed, all 1,000 groups"] = partial(compressed.search, groups=NAMES, k=K)
    runners["compressed, 10 groups"] = partial(compressed.search, groups=NAMES[:10], k=K)
    print("one query:")
    race(runners, [[query] for query in asked[:15]])

    size = sum(path.stat().st_size for path in (folder / "index").iterdir())
    changes: dict[str, Callable[[], object]] = {
        "add": lambda: exact.add([Document("new", asked[0], frozenset(NAMES[:1]))]),
        "erase": lambda: exact.erase("id", "new"),
    }
    for name, change in changes.items():
        written, began = psutil.Process().io_counters().write_chars, time.perf_counter()
        change()
        took, written = time.perf_counter() - began, psutil.Process().io_counters().write_chars - written
        print(
            f"{name} one passage: {1000 * took:.0f} ms, {written >> 10:,} KiB written of {size >> 20:,} MiB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors", type=int, default=1_000_000)
    parser.add_argument("--queries", type=int, default=100)
    parser.add_argument("--folder", type=Path, help="keeps the index, and uses it again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.folder or Path(scratch)) / str(arguments.vectors)
        print(f"{arguments.vectors:,} vectors of {DIMENSIONS}, each for 2 of {GROUPS:,} groups")
        if not folder.exists():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                print(f"added in {pool.submit(build, folder, arguments.vectors).result():.0f} CPU s")
        measure(folder, arguments.vectors, arguments.queries)


if __name__ == "__main__":
    main()
