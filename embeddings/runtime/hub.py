"""Error messages and progress bars for downloads from the Hugging Face Hub."""

from contextlib import AbstractContextManager, nullcontext

from embeddings.runtime.errors import get_first_line
from embeddings.runtime.progress import should_show_progress


def get_hub_url(repository: str, repository_type: str) -> str:
    return f"https://huggingface.co/{'datasets/' if repository_type == 'dataset' else ''}{repository}"


def describe_hub_error(error: Exception, repository: str, repository_type: str) -> str:
    """Return the cause of a failed download and its remedy, to follow a colon."""
    from huggingface_hub import errors, is_offline_mode

    causes = (error, error.__cause__, error.__context__)  # the client wraps some HTTP errors
    if any(isinstance(cause, errors.GatedRepoError) for cause in causes):
        url = get_hub_url(repository, repository_type)
        return f"it is gated. Accept its terms at {url}, sign in with `hf auth login`, and try again."
    if any(isinstance(cause, errors.RepositoryNotFoundError) for cause in causes):
        return "there is no such repository, or it is private. Check the name, or run `hf auth login`."
    if is_offline_mode():
        return "the Hub client is in offline mode. Unset HF_HUB_OFFLINE and try again."
    return f"{get_first_line(error).rstrip('.')}. Check the name and the connection, and try again."


def limit_hub_progress_bars() -> AbstractContextManager[object]:
    """Return a context that disables the Hub client's progress bars unless `should_show_progress`."""
    from huggingface_hub.utils import disable_progress_bars

    return nullcontext() if should_show_progress() else disable_progress_bars()
