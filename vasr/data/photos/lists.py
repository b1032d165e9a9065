"""Lists of names in a table's cell."""

import ast
import json
import re
import warnings
from collections.abc import Sequence

MAX_CELL_LENGTH = 10_000  # characters in a list cell


def parse_list(cell: str) -> Sequence[str] | None:
    """Return a JSON or Python list of strings, or None if the cell is neither."""
    if len(cell) > MAX_CELL_LENGTH:
        return None
    try:
        # Where it is safe, Python's quotes become JSON's, whose parser is twenty times as fast.
        value = json.loads(cell if '"' in cell or "\\" in cell else cell.replace("'", '"'))
    except (ValueError, RecursionError):
        try:
            with warnings.catch_warnings(action="ignore"):
                value = ast.literal_eval(_escape_backslashes(cell))
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return None
    else:
        if "\\" in cell and (literal := _escape_backslashes(cell)) != cell:
            return parse_list(literal)
    return value if isinstance(value, list | tuple) and all(type(item) is str for item in value) else None


def _escape_backslashes(cell: str) -> str:
    r"""Double each backslash that starts no known escape, so that the Windows path "photos\new.jpg" has no newline."""
    return re.sub(r"""\\(\\|["'/]|u[0-9a-fA-F]{4})?""", lambda m: m[0] if m[1] else "\\\\", cell)
