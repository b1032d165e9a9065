"""Matching a typed path to a file whose name is stored in another Unicode normalisation form."""

import os
import unicodedata
from contextlib import suppress


def resolve_unicode_path(path: str) -> str:
    """Return `path` as the file system spells it, where it exists. macOS writes NFD, and keyboards give NFC."""
    if path.isascii() or os.path.lexists(path):
        return path
    parent, name = os.path.split(path)
    if parent == path:  # a drive or a share that does not exist
        return path
    parent = resolve_unicode_path(parent)
    for spelling in (name, unicodedata.normalize("NFD", name), unicodedata.normalize("NFC", name)):
        if os.path.lexists(os.path.join(parent, spelling)):
            return os.path.join(parent, spelling)
    with suppress(OSError):  # a name may mix both forms
        for entry in os.listdir(parent or "."):
            if unicodedata.normalize("NFC", entry) == unicodedata.normalize("NFC", name):
                return os.path.join(parent, entry)
    return os.path.join(parent, name)
