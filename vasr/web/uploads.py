"""Uploaded images. They stay in memory only, and the oldest are evicted first."""

import io
import threading
from collections import OrderedDict

from embeddings.images.decode import ImageDecodeError, decode_image
from embeddings.images.formats import read_pixel_count
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import Digest, compute_digest

MAX_BYTES = 50 << 20
MAX_PIXELS = 120_000_000
MAX_TOTAL_BYTES, MAX_FILE_COUNT = 256 << 20, 1000


class UploadStore:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.files: OrderedDict[str, bytes] = OrderedDict()  # by id, oldest first
        self.derived_data: dict[Digest, dict[str, bytes]] = {}  # for `Cache.memory_only`

    def add_image(self, data: bytes) -> str:
        """Validate and store an image file, and return its id."""
        with self._lock:  # it also bounds the memory for decoding to that of one image
            return self._add_image(data)

    def _add_image(self, data: bytes) -> str:
        if read_pixel_count(io.BytesIO(data)) > MAX_PIXELS:
            raise UserError(f"Cannot use this file: it has more than {MAX_PIXELS // 10**6} megapixels; scale it down.")
        try:
            decode_image(data, size=1)
        except ImageDecodeError as error:
            raise UserError(f"Cannot use this file: {error}.") from error
        image_id = compute_digest(data).hex()
        self.files[image_id] = data
        self.files.move_to_end(image_id)
        self.derived_data.setdefault(bytes.fromhex(image_id), {})
        while len(self.files) > MAX_FILE_COUNT or sum(map(len, self.files.values())) > MAX_TOTAL_BYTES:
            oldest_id, _ = self.files.popitem(last=False)
            del self.derived_data[bytes.fromhex(oldest_id)]
        return image_id
