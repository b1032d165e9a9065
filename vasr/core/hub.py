"""Data sets and runs on the Hugging Face Hub, written `hf:OWNER/NAME` or `hf:OWNER/NAME@REVISION`."""

from pathlib import Path

from embeddings.runtime.errors import UserError
from embeddings.runtime.hub import describe_hub_error, get_hub_url, limit_hub_progress_bars


def is_remote(name: str | Path) -> bool:
    return str(name).startswith("hf:")


def resolve_hub_path(name: str | Path, kind: str, patterns: list[str]) -> Path:
    """Return a local path as it is, or the snapshot directory of a Hub repository's files that match `patterns`."""
    if not is_remote(name):
        return Path(name).expanduser()
    from huggingface_hub import snapshot_download

    repository, _, revision = str(name).removeprefix("hf:").partition("@")
    try:
        with limit_hub_progress_bars():
            path = snapshot_download(repository, repo_type=kind, revision=revision or None, allow_patterns=patterns)
    except Exception as error:  # the client passes its HTTP library's errors through
        raise UserError(
            f"Cannot get {name} from the Hub: {describe_hub_error(error, repository, kind)} "
            f"Or download {get_hub_url(repository, kind)} on a machine with access, and give its directory."
        ) from error
    return Path(path)
