"""Short, stable content hashes."""

import hashlib
import json
from typing import Any

Digest = bytes
DIGEST_BYTES = 16


def compute_digest(data: bytes | memoryview) -> Digest:
    """Return the SHA-256 of `data`, truncated to `DIGEST_BYTES`."""
    return hashlib.sha256(data).digest()[:DIGEST_BYTES]


def compute_fingerprint(value: Any) -> str:
    """Return the hexadecimal digest of a JSON-serialisable `value`."""
    return compute_digest(json.dumps(value, sort_keys=True).encode()).hex()
