"""Store a run's local paths in the user's state directory, so that the run can be shared without them."""

import json
from contextlib import suppress
from pathlib import Path

from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import compute_fingerprint
from vasr.core.checksums import get_state_directory
from vasr.core.files import write_json


def _get_state_path(run_id: str) -> Path:
    return get_state_directory() / "runs" / f"{compute_fingerprint(run_id)}.json"


def save_local_paths(run_id: str, paths: dict[str, str | None]) -> None:
    """Save the paths of a run's data, images and backbone. If that fails, later commands ask for them."""
    with suppress(UserError):
        write_json(_get_state_path(run_id), paths)


def load_local_paths(run_id: str) -> dict[str, str | None]:
    """Return the paths that were saved on this machine, or an empty dict."""
    try:
        return json.loads(_get_state_path(run_id).read_bytes())
    except (OSError, ValueError):
        return {}
