"""`UserError`, and helpers for validation and error messages."""

from collections.abc import Sequence


class UserError(Exception):
    """An error that the user can fix. The message names the parameter or file, the problem and the remedy."""


class NoLogitsError(UserError):
    """The backbone has no classifier."""

    def __init__(self, backbone: str) -> None:
        super().__init__(f"--pooling logits needs a classifier, and {backbone} has no classifier. Omit the option.")


def format_truncated_list(items: Sequence[object], max_count: int = 5) -> str:
    """Return the first few items and the number of the others, for a message."""
    shown = ", ".join(map(str, items[:max_count]))
    return shown if len(items) <= max_count else f"{shown} and {len(items) - max_count:,} more"


def check_format(version: int, supported_version: int, description: str) -> None:
    """Raise if the stored format `version` is newer than `supported_version`."""
    if version > supported_version:
        raise UserError(
            f"{description} is from a newer vasr (format {version}; this one reads {supported_version}). Upgrade vasr."
        )


def get_first_line(error: Exception) -> str:
    """Return the first line of a library's error, or its type if it has no message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def require_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < float("inf"):
            raise UserError(f"--{name.replace('_', '-')} must be above 0, got {value}.")
