"""Tables in Markdown and LaTeX. Cell text is escaped in both."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence

Grid = list[list[str]]  # a header, then rows
# pdfLaTeX has no text form of these, or only one in a bitmap font, which publishers reject.
MATH_COMMANDS = {"<": "<", ">": ">", "|": "|", "−": "-", "±": r"\pm", "×": r"\times", "≤": r"\leq", "≥": r"\geq"}
MATH_COMMANDS |= {"→": r"\rightarrow", "≈": r"\approx", "†": r"\dagger", "µ": r"\mu"}
MATH_COMMANDS |= {
    letter: "\\"
    + (str.title if letter.isupper() else str.lower)(unicodedata.name(letter).split()[-1].replace("MD", "MBD"))
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
}
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: rf"\ensuremath{{{command}}}" for character, command in MATH_COMMANDS.items()}
    | {"^": r"\^{}", "~": r"\textasciitilde{}", "\\": r"\textbackslash{}"}
)
MIN_WIDTH = 3  # of a Markdown column, whose rule needs a colon and dashes


class Best(str):
    """A cell that starts with the best value of its column, which is set in bold."""


def format_markdown_table(grid: Grid, text_columns: int = 2) -> str:
    """Return a pipe table, with its first `text_columns` aligned left and the others right."""
    cells = [[_format_cell(cell, escape_markdown, "**%s**") for cell in row] for row in grid]
    widths = [max(MIN_WIDTH, *map(len, column)) for column in zip(*cells, strict=True)]
    pads = [str.ljust if index < text_columns else str.rjust for index in range(len(widths))]
    rule = [pad(":", width, "-") for pad, width in zip(pads, widths, strict=True)]
    header, *rows = ([pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)] for row in cells)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def format_latex_table(
    grid: Grid, text_columns: int = 2, rules: Collection[int] = (), notes: Sequence[str] = ()
) -> str:
    """Return a booktabs `tabular`, with its first `text_columns` aligned left and the others right.

    Args:
        rules: the indices in `grid` of further rows to draw a rule above.
        notes: lines to set under the table.
    """

    def escape_number(text: str) -> str:
        return escape_latex(re.sub(r"(?<!\w)-(?=\d)", "−", text))

    column_count = len(grid[0])
    lines = [rf"\begin{{tabular}}{{{('l' * text_columns).ljust(column_count, 'r')}}}", r"\toprule"]
    for index, row in enumerate(grid):
        lines += [r"\midrule"] if index == 1 or index in rules else []
        escapes = (escape_number if index and column >= text_columns else escape_latex for column in range(len(row)))
        line = " & ".join(_format_cell(cell, escape, r"\textbf{%s}") for cell, escape in zip(row, escapes, strict=True))
        # After \\ or a rule, [ and * would start an argument.
        lines.append("{}" * line.startswith(("[", "*")) + line + r" \\")
    lines.append(r"\bottomrule")
    lines += [rf"\multicolumn{{{column_count}}}{{l}}{{\footnotesize {escape_latex(note)}}} \\" for note in notes]
    return "\n".join([*lines, r"\end{tabular}"])


def _format_cell(cell: str, escape: Callable[[str], str], bold_template: str) -> str:
    if not isinstance(cell, Best):
        return escape(cell)
    value, space, remainder = cell.partition(" ")
    return bold_template % escape(value) + space + escape(remainder)


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&]", r"\\\g<0>", " ".join(text.split()))


def escape_latex(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split())).translate(LATEX_ESCAPES)
