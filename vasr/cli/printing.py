"""Print text and tables that may hold user input."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table


def escape_text(text: object) -> str:
    """Return `text` with its escape characters made visible, so that it cannot send terminal control sequences."""
    return str(text).replace("\x1b", "\\x1b")


def print_output(content: Any) -> None:
    # No markup, as names and labels are user input. Output to a pipe is not wrapped at the terminal width.
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = console.width if console.is_terminal else 200
    console.print(escape_text(content) if isinstance(content, str) else content, soft_wrap=isinstance(content, str))


def print_table(header: Sequence[str], *sections: Iterable[Sequence[Any]], text_column_count: int = 1) -> None:
    """Print `sections` of rows. The first `text_column_count` columns are left-aligned, the others right-aligned."""
    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False)
    for i, name in enumerate(header):
        table.add_column(escape_text(name), justify="left" if i < text_column_count else "right", overflow="fold")
    for rows in sections:
        for row in rows:
            table.add_row(*(f"{cell:,}" if type(cell) is int else escape_text(cell) for cell in row))
        table.add_section()
    print_output(table)


def format_percent(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"


def format_interval(interval: tuple[float, float]) -> str:
    return f"{100 * interval[0]:.1f} – {100 * interval[1]:.1f}"
