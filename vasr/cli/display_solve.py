"""Print the results of `vasr solve`."""

from typing import Any

from embeddings.runtime.errors import format_truncated_list
from vasr.cli.printing import format_percent, print_output, print_table
from vasr.core.files import to_public_name


def show_solve_result(result: Any) -> None:
    if hasattr(result, "ranking"):
        show_solution(result)
    else:
        show_queries_result(result)


def show_queries_result(result: Any) -> None:
    print_output(
        f"{result.queries:,} queries: {result.answered:,} answered, {result.failed:,} failed. Wrote {result.out}"
    )
    for number, message in result.first_errors.items():
        print_output(f"  query {number:,}: {message}")


def show_solution(result: Any) -> None:
    answers = result.ranking
    title = f"Answers by {result.reasoner} on {to_public_name(result.backbone or 'pixels')}, best first"
    columns = [(title, [answer.image for answer in answers])]
    columns += [(name, [answer.labels[name] for answer in answers]) for name in answers[0].labels]
    if any(answer.explanation for answer in answers):
        columns.append(("From C", [answer.explanation or "" for answer in answers]))
    if any(answer.correct is not None for answer in answers):
        columns.append(("Feedback", [{True: "right", False: "wrong"}.get(answer.correct, "") for answer in answers]))
    text_column_count = len(columns)
    columns.append(("Score", [f"{answer.score:.3f}" for answer in answers]))
    if answers[0].probability is not None:
        columns.append(("Probability", [format_percent(answer.probability) for answer in answers]))
    if result.has_match is not None:
        columns.append(("Match", [format_percent(answer.match) for answer in answers]))
    if result.has_match is False:
        print_output("No good match: each of these answers is more probably wrong than right.")
    header, cells = zip(*columns, strict=True)
    print_table(header, zip(*cells, strict=True), text_column_count=text_column_count)
    if grid := getattr(result, "grid", None):
        print_output(f"Read as a {grid} matrix with {result.candidate_count} candidates.")
    for relation in getattr(result, "relations", ()):
        print_output(relation)
    if result.excluded:
        print_output(f"Skipped as copies of A, B or C: {format_truncated_list(result.excluded)}")
