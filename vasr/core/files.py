"""Atomic writers for text, JSON, CSV and images, and sanitisers for user-supplied names."""

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from embeddings.runtime.atomic import write_atomically
from embeddings.runtime.errors import UserError
from vasr.core.formulas import escape_formula
from vasr.core.outputs import GENERIC, IMAGE, OutputKind

if TYPE_CHECKING:
    from PIL.Image import Image


def write_text(path: str | Path, text: str, kind: OutputKind = GENERIC) -> None:
    with kind.write_atomically(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")


def write_json(path: str | Path, value: Any) -> None:
    """Write the program's own state, such as a run's config. Unlike an output, it is replaced unconditionally."""
    with write_atomically(path) as temporary:
        temporary.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def write_image(path: str | Path, image: "Image", kind: OutputKind = IMAGE) -> None:
    with kind.write_atomically(path) as temporary:
        image.save(temporary, "JPEG" if temporary.suffix.lower() in (".jpg", ".jpeg") else "PNG", quality=90)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}. Restore it, or create it again.") from error


def write_csv(path: str | Path, table: Any, kind: OutputKind = GENERIC) -> None:
    """Write `pd.DataFrame(table)`, with `escape_formula` applied to its text."""
    import pandas as pd

    def escape_cell(cell: Any) -> Any:
        return escape_formula(cell) if isinstance(cell, str) else cell

    frame = pd.DataFrame(table, dtype=object).map(escape_cell).rename(columns=escape_cell)
    with kind.write_atomically(path) as temporary:
        frame.to_csv(temporary, index=False, lineterminator="\n", errors="replace", compression=None)


def format_path_cell(name: str) -> str:
    """Return a relative path as a table cell. "=1.jpg" becomes "./=1.jpg", which spreadsheets do not evaluate."""
    return f"./{name}" if escape_formula(name) != name else name


def to_file_name(text: str) -> str:
    """Return a user's text, such as module:Class, as a name that any file system takes."""
    return re.sub(r"[^\w.-]", "_", text)


def to_public_name(name: str) -> str:
    """Return `name` without private directories: an absolute, `~` or `..` path is reduced to its last component."""
    if len(parts := name.split("+")) > 1 and not os.path.exists(name):  # joined backbones
        return "+".join(map(to_public_name, parts))
    if re.match(r"(timm:local-dir:)|[/\\~]|[A-Za-z]:[/\\]|\.\.[/\\]", name):
        return re.split(r"[/\\]", name.rstrip("/\\"))[-1]
    return name
