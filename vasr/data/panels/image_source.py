"""A store's panels as an `ImageSource`, for a backbone or a report. A panel's name is its id."""

import io
from collections.abc import Callable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any

from embeddings.images.source import ImageSource
from embeddings.runtime.hashing import Digest

if TYPE_CHECKING:
    from vasr.data.panels.store import Store


class LazyPanelSequence[T](Sequence[T]):
    """A sequence indexed by panel id, whose items are fetched on access."""

    def __init__(self, store: "Store", look_up: Callable[[Sequence[int]], Sequence[T]]) -> None:
        self.ids = range(store.get_last_id() + 1)
        self.look_up = look_up

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, id_: Any) -> Any:
        return self.look_up([self.ids[id_]])[0]

    def __iter__(self) -> Iterator[T]:
        return iter(self.look_up(self.ids))


class PanelSource(ImageSource):
    has_stored_files = False

    def __init__(self, store: "Store", digests: dict[str, Digest] | None = None) -> None:
        self.store = store
        self.root = str(store.directory)
        self.digests = digests or {}

    def list_files(self) -> list[str]:
        return list(self.digests)

    def has_file(self, name: str) -> bool:
        return name in self.digests

    def get_key_and_signature(self, name: str) -> tuple[str, str]:
        return "", ""

    def open_file(self, name: str) -> tuple[IO[bytes], int]:
        import cv2

        data = cv2.imencode(".png", self.store.read_panels([int(name)])[0])[1].tobytes()
        return io.BytesIO(data), len(data)

    def hash_file(self, name: str, data: bytes | None = None) -> Digest:
        return self.digests[name]  # of the pixels, which no encoder's version changes


def deduplicate_panels(store: "Store", ids: list[int]) -> tuple[PanelSource, list[Digest]]:
    """Return a source with one name for each distinct image among the panels `ids`, and each panel's digest."""
    digests = store.read_digests(ids)
    id_by_digest = dict(zip(digests, ids, strict=True))
    return PanelSource(store, {str(id_): digest for digest, id_ in id_by_digest.items()}), digests
