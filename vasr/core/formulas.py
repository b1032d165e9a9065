"""An invertible escape for CSV cells that a spreadsheet would evaluate as formulas."""

import re

# Leading apostrophes match too, so "=1" and "'=1" have different escapes. Text such as "'tis" is not changed.
FORMULA_PATTERN = re.compile(r"'*[=+\-@\t\r]")


def escape_formula(cell: str) -> str:
    """Return `cell`, prefixed with an apostrophe if it matches `FORMULA_PATTERN`."""
    return f"'{cell}" if FORMULA_PATTERN.match(cell) else cell


def unescape_formula(cell: str) -> str:
    """Return the text for which `escape_formula` returned `cell`."""
    return cell[1:] if cell.startswith("'") and FORMULA_PATTERN.match(cell) else cell
