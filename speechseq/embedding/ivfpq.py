"""Approximate nearest-neighbor search with FAISS: inverted lists of product codes (IVF-PQ)."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import faiss
import numpy as np
lazy from faiss.contrib.inspect_tools import get_invlist

from speechseq.core.arrays import ByteArray, FloatArray, IntArray
from speechseq.models.config import CODE_BYTES, VECTOR_SIZE
from speechseq.runtime.openmp import get_openmp_thread_count


class Quantizer:
    """The coarse centroids and the PQ codebook that all shards of an index share.

    They are trained with the model, so indexing trains nothing and any two shards can be merged.
    """

    def __init__(self, centroids: FloatArray, codebook: FloatArray) -> None:
        self.list_count = len(centroids)
        self._codebook = codebook.ravel()
        self._coarse_quantizer = faiss.IndexFlatIP(VECTOR_SIZE)
        self._coarse_quantizer.add(centroids)
        self._encoder = self._create_empty_index(self._coarse_quantizer)

    def encode_vectors(self, vectors: FloatArray) -> ByteArray:
        """Return a row of bytes for each of `vectors`: its list's ID, then its PQ code."""
        faiss.omp_set_num_threads(1)  # applies to this thread, whose pool already fills the cores
        return np.asarray(self._encoder.sa_encode(vectors), np.uint8)

    def create_lists(self) -> InvertedLists:
        """Return empty lists without the centroids, which are stored only in the model."""
        return InvertedLists(self._create_empty_index(faiss.IndexFlatIP(VECTOR_SIZE)))

    def search_lists(
        self,
        lists: InvertedLists,
        vectors: FloatArray,
        count: int,
        probe_count: int,
        id_bitmap: ByteArray | None,
    ) -> tuple[FloatArray, IntArray]:
        """Return the approximate cosines and the IDs of the nearest codes, both (vectors, count).

        Missing IDs are -1. If `id_bitmap` is given, only IDs whose bit is set are returned.
        """
        faiss.omp_set_num_threads(1)
        index = lists.faiss_index
        index.quantizer = self._coarse_quantizer
        selector = None if id_bitmap is None else faiss.IDSelectorBitmap(id_bitmap)
        options = faiss.SearchParametersIVF(nprobe=min(probe_count, self.list_count), sel=selector)
        return index.search(vectors, min(count, len(lists)), params=options)  # type: ignore[no-any-return]

    def find_neighbors(
        self, vectors: FloatArray, count: int, probe_count: int, threads: int
    ) -> IntArray:
        """Return the indices of each row's nearest rows, including itself, as (vectors, count).

        Missing indices are -1.
        """
        faiss.omp_set_num_threads(get_openmp_thread_count(threads))
        index = faiss.IndexIVFFlat(
            self._coarse_quantizer, VECTOR_SIZE, self.list_count, faiss.METRIC_INNER_PRODUCT
        )
        index.add(vectors)
        # A small corpus leaves the lists almost empty, so more of them are probed.
        min_probe_count = 50 * count * self.list_count // len(vectors)
        index.nprobe = min(self.list_count, max(probe_count, min_probe_count))
        return np.asarray(index.search(vectors, count)[1])

    def _create_empty_index(self, coarse_quantizer: Any) -> Any:
        index = faiss.IndexIVFPQ(
            coarse_quantizer,
            VECTOR_SIZE,
            self.list_count,
            CODE_BYTES,
            8,
            faiss.METRIC_INNER_PRODUCT,
        )
        faiss.copy_array_to_vector(self._codebook, index.pq.centroids)
        index.is_trained = True
        return index


class InvertedLists:
    """The PQ codes and window IDs of one shard."""

    def __init__(self, faiss_index: Any, buffer: ByteArray | None = None) -> None:
        self.faiss_index = faiss_index
        self._buffer = buffer  # kept alive, because a mapped index points into it

    @classmethod
    def map_file(cls, path: Path) -> InvertedLists:
        """Memory-map a serialized index.

        NumPy maps it: on Windows, FAISS has no `IO_FLAG_MMAP` and cannot open non-ASCII paths.
        """
        buffer = np.asarray(np.memmap(path, np.uint8, "r"))
        index: Any = faiss.read_index(faiss.ZeroCopyIOReader(faiss.swig_ptr(buffer), len(buffer)))
        index.own_fields = False  # each search assigns the shared coarse quantizer
        return cls(index, buffer)

    def __len__(self) -> int:
        return int(self.faiss_index.ntotal)

    def add_codes(self, codes: ByteArray, ids: IntArray) -> None:
        """Add the output of `Quantizer.encode_vectors`, with an ID for each row."""
        self.faiss_index.add_sa_codes(codes, ids)

    def copy_codes_from(
        self, source: InvertedLists, remap_ids: Callable[[IntArray], IntArray]
    ) -> None:
        """Copy the codes of `source`, one list at a time. Skip those whose ID is mapped to -1."""
        for list_id in range(source.faiss_index.nlist):
            if source.faiss_index.invlists.list_size(list_id):
                ids, codes = get_invlist(source.faiss_index.invlists, list_id)
                ids = remap_ids(ids)
                ids, codes = ids[ids >= 0], codes.compress(ids >= 0, axis=0)
                pointers = faiss.swig_ptr(ids), faiss.swig_ptr(codes)
                self.faiss_index.invlists.add_entries(list_id, len(ids), *pointers)
                self.faiss_index.ntotal += len(ids)

    def serialize(self, write: Callable[[bytes], int]) -> None:
        """Pass the index's bytes to `write`, and propagate its `OSError`, as for a full disk."""
        errors: list[OSError] = []

        def write_until_error(data: bytes) -> int:
            try:
                return len(data) if errors else write(data)
            except OSError as error:  # FAISS would replace it with its own exception type
                errors.append(error)
                return len(data)

        faiss.write_index(self.faiss_index, faiss.PyCallbackIOWriter(write_until_error))
        if errors:
            raise errors[0]


def find_nearest_exact(
    vectors: FloatArray, candidates: FloatArray, count: int
) -> tuple[FloatArray, IntArray]:
    """Return the cosines and row indices of the nearest `candidates`, both (vectors, count)."""
    faiss.omp_set_num_threads(1)
    return faiss.knn(vectors, candidates, min(count, len(candidates)), faiss.METRIC_INNER_PRODUCT)  # type: ignore[no-any-return]


def train_quantizer(vectors: FloatArray, list_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the coarse centroids (list_count, VECTOR_SIZE) and the flattened PQ codebook."""
    faiss.omp_set_num_threads(get_openmp_thread_count(faiss.omp_get_max_threads()))
    index: Any = faiss.index_factory(
        VECTOR_SIZE, f"IVF{list_count},PQ{CODE_BYTES}np", faiss.METRIC_INNER_PRODUCT
    )
    index.train(vectors)
    return index.quantizer.reconstruct_n(), faiss.vector_to_array(index.pq.centroids)
