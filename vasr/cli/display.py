"""Print command results as text and tables."""

import shlex
from collections.abc import Callable
from typing import Any

from embeddings.images.formats import describe_unsupported
from embeddings.runtime.errors import format_truncated_list
from vasr.cli.display_solve import show_solve_result
from vasr.cli.printing import format_interval, format_percent, print_output, print_table
from vasr.core.files import to_public_name


def _format_backbone(result: Any) -> str:
    parts = to_public_name(result.backbone or ""), getattr(result, "precision", None)
    return f" ({', '.join(filter(None, parts))})" if result.backbone else ""


def show_result(command: str, result: Any) -> None:
    """Print the result of `command`, followed by any notes."""
    RESULT_PRINTERS[command](result)
    for note in getattr(result, "notes", ()):
        print_output(f"Note: {note}")


def show_comparison(result: Any) -> None:
    if result.sweep:
        header, *settings = result.make_sweep_grid()
        print_table(header, settings)
    for data in dict.fromkeys(row.data for row in result.results):
        rows = sorted((row for row in result.results if row.data == data), key=lambda row: -row.accuracy)
        backbones = list(dict.fromkeys(row.backbone or "pixels" for row in rows if not row.answers)) or ["images"]
        of_data = f" of {data}" if len(rows) < len(result.results) else ""
        print_output(f"{rows[0].n:,} {result.split} problems{of_data}, on {' and '.join(backbones)}")
        lines = [_format_comparison_row(row, len(backbones) > 1, any(row.mrr for row in rows)) for row in rows]
        main, controls = (
            [list(line.values()) for line, row in zip(lines, rows, strict=True) if row.control == control]
            for control in (False, True)
        )
        print_table(list(lines[0]), main, [*controls, ["chance", format_percent(rows[0].chance)]])


def show_demo(result: Any) -> None:
    if solved := getattr(result, "solved", None):
        print_output("\n".join(["With no training:", *solved, "", "With training:"]))
    show_comparison(result)


def _format_comparison_row(row: Any, include_backbone: bool, has_search: bool) -> dict[str, str]:
    """Return a comparison row's cells, keyed by column title."""
    has_alternative = row.against_d_img is not None
    spread = "" if row.std is None else f" ± {100 * row.std:.1f}"
    low, high = row.gap_ci95 or (0, 0)
    line = {
        "Reasoner": f"{row.label} on {row.backbone or 'pixels'}" if include_backbone and not row.answers else row.label,
        f"Against {row.answer_names.primary}" if has_alternative else "Accuracy": format_percent(row.accuracy) + spread,
        "95% interval": format_interval(row.ci95),
        "Gap to best": f"{100 * row.gap:.1f} ({100 * low:.1f}, {100 * high:.1f})" if row.gap_ci95 else "",
        "Dev": format_percent(row.dev_accuracy),
        "Training": f"{row.seconds:.0f} s" if row.seconds else "",
    }
    if has_search:
        line |= {"Recall@1": format_percent(row.recall_at_1), "@10": format_percent(row.recall_at_10)}
        line["MRR"] = "" if row.mrr is None else f"{row.mrr:.2f}"
    return (
        line | {f"Against {row.answer_names.alternative}": format_percent(row.against_d_img)}
        if has_alternative
        else line
    )


def show_embed_result(result: Any) -> None:
    speed = f" ({result.images_per_second:,.1f} per second)" if result.embedded else ""
    counts = f"{result.embedded:,} embedded{speed}, {result.cached:,} cached, {result.failed:,} failed"
    print_output(f"{result.images:,} images{_format_backbone(result)}: {counts}")
    for name, reason in result.failures.items():
        print_output(f"  {name}: {reason}")
    if result.unsupported:
        print_output(describe_unsupported(result.unsupported).strip())


def show_train_result(result: Any) -> None:
    speed = f", {result.problems_per_second:,.0f} problems per second" if result.problems_per_second else ""
    duration = f"{result.epochs:g} epochs ({result.seconds:.0f} s{speed})"
    name = f"{result.reasoner}{_format_backbone(result)}"
    accuracy = f"{format_percent(result.dev_accuracy)} on dev (95% interval {format_interval(result.dev_ci95)})"
    print_output(f"{name}: {accuracy} after {duration}. The run is in {result.run}")
    if result.default_reasoner:
        accuracy = f"{format_percent(result.default_dev_accuracy)} on dev ({format_interval(result.default_dev_ci95)})"
        print_output(f"{result.default_reasoner}, the default, with no training: {accuracy}")


def show_evaluation(result: Any) -> None:
    if hidden_count := result.n - result.labelled - result.seen:
        print_output(
            f"{hidden_count:,} of {result.n:,} problems have hidden answers. --predictions F.csv writes the choices."
        )
    if result.labelled:
        sections = [
            [
                (f"{tag}: {label}", s.n, format_percent(s.accuracy), format_interval(s.ci95))
                for label, s in scores.items()
            ]
            for tag, scores in result.breakdown.items()
        ]
        overall = [
            ("all", result.labelled, format_percent(result.accuracy), format_interval(result.ci95)),
            ("chance", "", format_percent(result.chance)),
        ]
        if alternative := result.against_d_img:
            overall[0] = (f"all, against {result.answer_names.primary}", *overall[0][1:])
            overall.insert(
                1,
                (
                    f"all, against {result.answer_names.alternative}",
                    alternative.n,
                    format_percent(alternative.accuracy),
                    format_interval(alternative.ci95),
                ),
            )
        print_table(
            (f"{result.reasoner}{_format_backbone(result)} on {result.split}", "Problems", "Accuracy", "95% interval"),
            overall,
            *sections,
        )
    if result.gallery:
        rows = [
            ("recall at 1", format_percent(result.recall_at_1), format_interval(result.recall_ci95)),
            ("recall at 10", format_percent(result.recall_at_10), ""),
            ("mean reciprocal rank", f"{result.mrr:.3f}", ""),
        ]
        labels = [
            (f"first answer has the correct {kind}", format_percent(fraction))
            for kind, fraction in result.right_labels.items()
        ]
        print_table((f"Searching all {result.gallery:,} images", "", "95% interval"), rows, labels)
    if result.text:
        metric_rows = (
            (name, format_percent(metrics["token_accuracy"]), f"{metrics['f1']:.3f}", f"{metrics['ter']:.3f}")
            for name, metrics in result.text.items()
        )
        print_table(("Predicted panel", "Token accuracy", "F1", "TER"), metric_rows)


def show_reproduction(result: Any) -> None:
    for title, (header, *rows) in result.tables.items():
        print_output(title)
        print_table(header, rows, text_column_count=2)
    if result.files:
        print_output(f"Wrote {', '.join(result.files)}")


def show_build_result(result: Any) -> None:
    print_table(
        ("Split", "Analogies", "Images"),
        ((split, count, result.images[split]) for split, count in result.problems.items()),
    )
    print_table(
        ("Changes from A to B", "Analogies"),
        ((name, format_percent(fraction)) for name, fraction in result.shares.items()),
    )
    print_output(f"Written to {result.out}. To exclude a column, list the others in --columns.")


def show_label_result(result: Any) -> None:
    rows = (
        (name, ", ".join(f"{word} ({count:,})" for word, count in counts.items()), result.unsure[name])
        for name, counts in result.counts.items()
    )
    print_table(("Facet", "Words (images)", "Unlabelled"), rows, text_column_count=2)
    print_output(
        f"{result.images:,} images are model-labelled by {result.backbone}. Correct {result.out} in a spreadsheet."
    )
    if result.proposed:
        facet_options = (
            f"--facet {shlex.quote(name + '=' + ','.join(words))}" for name, words in result.facets.items()
        )
        print_output(f"To choose other words, start from: {' '.join(facet_options)}")


def show_server(result: Any) -> None:
    print_output(f"Open {result.url} in a browser. Ctrl-C stops the server.")


def show_audit_result(result: Any) -> None:
    for finding in result.findings:
        examples = format_truncated_list(finding.examples)
        print_output(f"{finding.kind.upper()}: {finding.what}\n  {examples}\n  {finding.advice}\n")
    if not result.findings:
        print_output("No leak, near-duplicate, repeat, skewed position or shortcut was found.\n")
    if result.probes:
        rows = (
            (probe.name, probe.advice, format_percent(probe.accuracy), format_interval(probe.ci95))
            for probe in result.probes
        )
        header = (f"On {result.split}{_format_backbone(result)}", "Interpretation", "Accuracy", "95% interval")
        print_table(header, rows, [("chance", "", format_percent(result.chance))], text_column_count=2)


def show_report_result(result: Any) -> None:
    runs = format_truncated_list(result.runs)
    print_output(f"Wrote {result.out}: {runs} on {result.problems:,} problems, {result.shown:,} as images")


def show_export_result(result: Any) -> None:
    command = f"vasr eval DATA --split {shlex.quote(result.split)} --answers F.csv"
    print_output(
        f"{result.problems:,} problems of {result.split} are listed in {result.manifest}. Share only that directory."
    )
    print_output(f"The answer key is {result.key}. Score a table of ids and choices with `{command}`.")


def show_generate_result(result: Any) -> None:
    speed = f"{result.problems_per_second:,.0f} per second"
    print_output(f"{result.problems:,} problems in {result.out}, {result.bytes / 1e6:,.1f} MB ({speed})")


def show_pack_result(result: Any) -> None:
    show_generate_result(result)
    print_table(("Split", "Problems"), result.splits.items())
    for name, reason in result.failures.items():
        print_output(f"Not packed: {name}: {reason}")


def show_cache_result(result: Any) -> None:
    if result.merged:
        print_output(f"{'Would add' if result.dry_run else 'Added'} {result.merged:,} vectors")
    if result.removed or (result.dry_run and not result.merged):
        print_output(f"{'Would remove' if result.dry_run else 'Removed'} {result.removed:,} vectors")
    rows = ((s.id, s.backbone, s.pooling, s.precision, s.width, s.vectors) for s in result.spaces)
    print_table(("Id", "Backbone", "Pooling", "Precision", "Width", "Vectors"), rows, text_column_count=4)
    print_output(f"{result.bytes / 1e6:,.1f} MB in {result.folder}")


RESULT_PRINTERS: dict[str, Callable[[Any], None]] = {
    "demo": show_demo,
    "compare": show_comparison,
    "embed": show_embed_result,
    "train": show_train_result,
    "eval": show_evaluation,
    "export": show_export_result,
    "solve": show_solve_result,
    "serve": show_server,
    "label": show_label_result,
    "build": show_build_result,
    "audit": show_audit_result,
    "report": show_report_result,
    "generate": show_generate_result,
    "pack": show_pack_result,
    "reproduce": show_reproduction,
    "cache": show_cache_result,
}
