"""Nearest neighbours by cosine. Exact search is a matrix product; FAISS is loaded only for a large index."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from embeddings.cache.row_vectors import RowVectors
from embeddings.images.neighbours import MAX_EXACT_SEARCH_SIZE, MAX_SCORES
from embeddings.runtime.atomic import write_atomically
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import compute_digest, compute_fingerprint
from embeddings.runtime.progress import create_progress_bar

if TYPE_CHECKING:
    import torch

MIN_REFINED = 2000  # minimum number of the coarse scan's results that are rescored in 8 bits
MIN_EXACT_MARGIN = 16  # ranks on each side of the last result that are rescored exactly
MAX_UNTRAINED_FRACTION = 0.5  # of an updated index's vectors; with more, it is trained again
TRAINING_SIZE = 20_000  # vectors used to train an index
BATCH_SIZE = 50_000  # vectors per read
MAX_GPU_MEMORY_FRACTION = 0.5  # of the free memory
FORMAT = 1  # part of the file name, so that an index of another format is rebuilt


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Return float32 [n, width] with rows of length 1."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    return np.ascontiguousarray(vectors / norms, np.float32)


class ExactIndex(NamedTuple):
    """Exact search over unit vectors [count, width] on a device."""

    vectors: "torch.Tensor"

    def search(self, queries: np.ndarray, k: int) -> np.ndarray:
        """Return the rows [n, ≤ k] nearest to each of `queries` [n, width], best first."""
        import torch

        k = min(k, len(self.vectors))
        batches = (
            torch.from_numpy(normalize_rows(queries)).to(self.vectors.device).split(MAX_SCORES // len(self.vectors) + 1)
        )
        return torch.cat([(batch @ self.vectors.T).topk(k).indices for batch in batches]).cpu().numpy()


class QuantisedIndex(NamedTuple):
    """A full scan at 2 bits per dimension. Unlike an IVF index, it needs no tuning to the vector distribution."""

    faiss_index: Any
    vectors: RowVectors
    rows: np.ndarray  # of each entry of `faiss_index`
    untrained_count: int = 0  # vectors that were added since the quantisers were trained

    def search(self, queries: np.ndarray, k: int) -> np.ndarray:
        """Return the approximately nearest rows, as `ExactIndex.search` does.

        The results around rank `k` are ordered by exact cosine, so the set hardly depends on the quantisers' training.
        """
        import faiss
        import torch

        faiss.omp_set_num_threads(torch.get_num_threads())  # both are settings of the calling thread
        queries, margin = normalize_rows(queries), MIN_EXACT_MARGIN + k // 16
        count = min(k + margin, len(self.rows))  # FAISS would pad the result with row -1
        refined_count = min(max(MIN_REFINED, 2 * count), len(self.rows))
        parameters = faiss.IndexRefineSearchParameters(k_factor=refined_count / count)  # type: ignore[call-arg]
        results = self.rows[self.faiss_index.search(queries, count, params=parameters)[1]]
        for query, rows in zip(queries, results[:, max(0, k - margin) :], strict=True):
            rows[:] = rows[np.argsort(normalize_rows(self.vectors.get_rows(rows.tolist())) @ -query, kind="stable")]
        return results[:, :k].copy()


Index = ExactIndex | QuantisedIndex


def open_index(vectors: RowVectors, owner: str, device: "torch.device") -> Index:
    """Return an index of `vectors`. A large one is saved in their cache, keyed by `owner` and their features."""
    import torch

    exact_bytes = torch.float32.itemsize * (len(vectors) * vectors.width + MAX_SCORES)
    fits_gpu = device.type == "cuda" and exact_bytes < MAX_GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]
    if not fits_gpu and len(vectors) > MAX_EXACT_SEARCH_SIZE:
        return QuantisedIndex(_load_or_build_index(vectors, owner), vectors, np.arange(len(vectors)))
    unit_vectors = torch.empty(len(vectors), vectors.width, device=device if fits_gpu else "cpu")
    for rows, batch in zip(unit_vectors.split(BATCH_SIZE), _iter_normalized_batches(vectors), strict=False):
        rows.copy_(torch.from_numpy(batch))
    return ExactIndex(unit_vectors)


def update_index(index: Index, vectors: RowVectors, source_rows: np.ndarray) -> Index | None:
    """Return an index of `vectors` that reuses the entries of `index`, which is unchanged; None if it must be rebuilt.

    Args:
        source_rows: for each row of `vectors`, its row in `index`, or -1 if it is new.
    """
    new_rows, retained_rows = np.flatnonzero(source_rows < 0), np.flatnonzero(source_rows >= 0)
    if not len(retained_rows):
        return None
    new_vectors = normalize_rows(vectors.get_rows(new_rows.tolist()))
    if isinstance(index, ExactIndex):
        import torch

        if index.vectors.is_cpu and len(vectors) > MAX_EXACT_SEARCH_SIZE:
            return None
        unit_vectors = index.vectors[torch.from_numpy(source_rows)]
        unit_vectors[torch.from_numpy(new_rows)] = torch.from_numpy(new_vectors).to(unit_vectors.device)
        return ExactIndex(unit_vectors)

    untrained_count = index.untrained_count + len(new_rows)
    if len(vectors) <= MAX_EXACT_SEARCH_SIZE or untrained_count > MAX_UNTRAINED_FRACTION * len(vectors):
        return None
    target_rows = np.full(len(index.rows), -1)
    target_rows[source_rows[retained_rows]] = retained_rows
    rows = target_rows[index.rows]
    faiss_index = _copy_faiss_index(index.faiss_index, np.flatnonzero(rows < 0))
    faiss_index.add(new_vectors)
    return QuantisedIndex(faiss_index, vectors, np.concatenate([rows[rows >= 0], new_rows]), untrained_count)


def _copy_faiss_index(index: Any, removed_entries: np.ndarray) -> Any:
    """Return a writable copy without `removed_entries`. The other entries keep their order."""
    import faiss

    index = faiss.deserialize_index(faiss.serialize_index(index))  # a clone would share a memory-mapped file
    if len(removed_entries):
        for part in (index.base_index, index.refine_index):  # `IndexRefine` has no `remove_ids`
            part.remove_ids(removed_entries)
        index.ntotal = index.refine_index.ntotal
        # `remove_ids` leaves old codes in the padding of the last block, and `add` would OR new codes into them.
        transformed: Any = faiss.downcast_index(index.base_index)
        scan: Any = faiss.downcast_index(transformed.index)
        packer, zeros = scan.get_CodePacker(), np.zeros(scan.code_size, np.uint8)
        blocks = faiss.rev_swig_ptr(scan.codes.get(), scan.codes.size()).reshape(-1, packer.block_size)
        for entry in range(scan.ntotal, scan.ntotal2):
            packer.pack_1(zeros, entry % packer.nvec, blocks[entry // packer.nvec :])
    return index


def _iter_normalized_batches(vectors: RowVectors) -> Iterator[np.ndarray]:
    rows = range(len(vectors))
    starts = rows[::BATCH_SIZE]
    for start in create_progress_bar("Indexing", len(starts), "batches", starts):
        yield normalize_rows(vectors.read_rows(rows[start : start + BATCH_SIZE]))


def _load_or_build_index(vectors: RowVectors, owner: str) -> Any:
    """Return the FAISS index of `vectors`. A new index replaces older ones with the same `owner` and features."""
    import faiss

    stem = f"{compute_fingerprint([owner, vectors.features.id])}-{FORMAT}"
    path = vectors.cache.index_directory / f"{stem}-{compute_digest(b''.join(vectors.digests)).hex()}.faiss"
    try:
        return faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC)
    except RuntimeError as error:
        if path.exists():  # checked second, because another process may delete it at any time
            raise UserError(f"{path} is damaged. Delete it and run this again to rebuild the index.") from error

    # The rotation spreads the variance evenly over the subquantisers.
    padded_width = math.ceil(vectors.width / 4) * 4
    index = faiss.index_factory(vectors.width, f"RR{padded_width},PQ{padded_width // 2}x4fs,Refine(SQ8)")
    index.train(normalize_rows(vectors.read_rows(range(0, len(vectors), max(1, len(vectors) // TRAINING_SIZE)))))
    for batch in _iter_normalized_batches(vectors):
        index.add(batch)
    for stale_path in path.parent.glob(f"{stem}-*"):
        stale_path.unlink(missing_ok=True)
    with write_atomically(path) as temporary, temporary.open("wb") as file:
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))  # type: ignore[attr-defined]
    return index
