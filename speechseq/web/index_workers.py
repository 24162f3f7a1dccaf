"""Worker threads that own the served index."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from speechseq.api.index import Index
from speechseq.index.layout import CATALOG_FILE
from speechseq.index.reader import IndexReader

WARMUP_QUERY = Path(__file__).parent.parent / "demo/queries/lighthouse.opus"


class IndexWorker:
    """Runs jobs on an `Index` in a dedicated thread, as its SQLite connection requires."""

    def __init__(self, index_directory: Path) -> None:
        self._index_directory, self._executor = index_directory, ThreadPoolExecutor(1)
        self._index, self._inode = Index(index_directory, threads=1), 0

    def __call__[T](self, job: Callable[[Index], T]) -> T:
        return self._executor.submit(lambda: job(self._get_current_index())).result()

    def close(self) -> None:
        self._executor.submit(self._index.close)
        self._executor.shutdown()

    def _get_current_index(self) -> Index:
        """Reopen the index if a repair or a rebuild has replaced its catalog file."""
        inode = 0
        with suppress(OSError):
            inode = (self._index_directory / CATALOG_FILE).stat().st_ino
        if inode != self._inode:
            self._index.close()
            self._index, self._inode = Index(self._index_directory, threads=1), inode
        return self._index


class IndexWorkers:
    """Two workers, so that metadata requests never wait for a search.

    Only `search_worker` loads the model.
    """

    def __init__(self, index_directory: Path) -> None:
        self.search_worker, self.metadata_worker = (
            IndexWorker(index_directory),
            IndexWorker(index_directory),
        )

    @property
    def reader(self) -> IndexReader:
        """The index reader. Outside a worker, only its transcript store may be used."""
        return self.metadata_worker(lambda index: index.store)

    def warm_up(self) -> None:
        """Run one search, to load the model before the first request."""
        self.search_worker(lambda index: index.search(WARMUP_QUERY))

    def close(self) -> None:
        self.search_worker.close()
        self.metadata_worker.close()
