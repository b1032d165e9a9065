from vasr.core.table_format import format_latex_table, format_markdown_table

GRID = [["Model", "Figure", "A_1"], ["my|<b>", "a\nb", "0.50"], ["", r"\x{5%}", "007"]]


def test_markdown_table_is_aligned_and_escaped():
    assert format_markdown_table(GRID).splitlines() == [
        r"| Model     | Figure  | A\_1 |",
        r"| :-------- | :------ | ---: |",
        r"| my\|\<b\> | a b     | 0.50 |",
        r"|           | \\x{5%} |  007 |",
    ]


def test_latex_table_is_aligned_and_escaped():
    assert format_latex_table(GRID).splitlines() == [
        r"\begin{tabular}{llr}",
        r"\toprule",
        r"Model & Figure & A\_1 \\",
        r"\midrule",
        r"my\ensuremath{|}\ensuremath{<}b\ensuremath{>} & a b & 0.50 \\",
        r" & \textbackslash{}x\{5\%\} & 007 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
