"""Model files from the Hugging Face Hub. A file that has been downloaded is found with no network request."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from embeddings.runtime.errors import UserError
from embeddings.runtime.hub import describe_hub_error, limit_hub_progress_bars

log = logging.getLogger("vasr")

TIMEOUT_SECONDS = 10


def find_snapshot(repository: str) -> Path | None:
    """Return the directory of the downloaded files of `OWNER/NAME[@REVISION]`, or None if there is none."""
    from huggingface_hub import errors, snapshot_download

    name, _, revision = repository.partition("@")
    with suppress(errors.LocalEntryNotFoundError):
        # With every file ignored, a partial snapshot counts as complete.
        return Path(snapshot_download(name, revision=revision or None, local_files_only=True, ignore_patterns="*"))
    return None


def fetch_file(repository: str, filenames: Sequence[str], description: str) -> Path:
    """Return the first of `filenames` that is on disk; if none is, download the first that the repository has.

    Args:
        repository: `OWNER/NAME`, with any `@REVISION`.
        filenames: Alternatives, in order of preference.
        description: What the file is, for messages, such as "the weights of clip-b32".
    """
    snapshot = find_snapshot(repository)
    for filename in filenames:
        if snapshot and (snapshot / filename).is_file():
            return snapshot / filename

    from huggingface_hub import errors, hf_hub_download

    name = repository.partition("@")[0]
    with _connect_to_hub(repository, description) as commit:
        for filename in filenames[:-1]:
            with suppress(errors.RemoteEntryNotFoundError):
                return Path(hf_hub_download(name, filename, revision=commit))
        return Path(hf_hub_download(name, filenames[-1], revision=commit))


def fetch_optional_files(repository: str, filenames: Sequence[str], description: str) -> None:
    """Download, in order, those of `filenames` that the repository has."""
    from huggingface_hub import errors, hf_hub_download

    with _connect_to_hub(repository, description) as commit:
        for filename in filenames:
            with suppress(errors.RemoteEntryNotFoundError):
                hf_hub_download(repository.partition("@")[0], filename, revision=commit)


@contextmanager
def _connect_to_hub(repository: str, description: str) -> Iterator[str | None]:
    """Yield the revision to download, and turn the client's errors into a `UserError`."""
    from huggingface_hub import constants, get_session, resolve_revision

    name, _, revision = repository.partition("@")
    snapshot = find_snapshot(repository)
    log.info("Downloading %s from %s", description, repository)
    try:
        # Check that the Hub is reachable. Otherwise the client retries each file for 30 seconds or more.
        get_session().head(constants.ENDPOINT, timeout=TIMEOUT_SECONDS)
        commit = revision or None
        if snapshot and any(snapshot.iterdir()):  # a newer commit would start a snapshot without the existing files
            commit = resolve_revision(name, revision=commit, local_files_only=True).resolved
        with limit_hub_progress_bars():
            yield commit
    except Exception as error:  # the client passes its HTTP library's errors through
        revision_option = f" --revision {revision}" if revision else ""
        raise UserError(
            f"Cannot download {description} from {repository}: {describe_hub_error(error, name, 'model')} "
            f"Or run `hf download {name}{revision_option} --cache-dir DIR` on a machine with access, copy the "
            f"contents of DIR into {constants.HF_HUB_CACHE}, and repeat this command."
        ) from error
