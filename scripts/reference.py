"""Write docs/reference.md from the command line's parser and the public functions."""

import argparse
import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import vasr
from vasr.cli.arguments import build_parser
from vasr.cli.options import DATA_FLAGS

PAGE = Path(__file__).parents[1] / "docs/reference.md"
GLOBAL_OPTIONS = ("--json", "--quiet")
# Public names that are not commands, each with the methods to document.
PYTHON_ONLY = {
    "configure": (),
    "use_reference_kernels": (),
    "Solver": ("solve", "edit", "solve_batch", "solve_table", "add_feedback"),
    "Gallery": ("add", "remove", "refresh"),
    "Backbone": (),
    "ProblemDataset": (),
    "Recipe": (),
    "Task": (),
}
INTRODUCTION = """# Reference

Each command is also a Python function with the same name. An option `--max-steps 5` is the keyword `max_steps=5`, and
one that can be repeated takes a list or a dictionary; `--facet` and `--pair` are `facets` and `pairs`.
A user's mistake raises `vasr.UserError`, or exits with status 2.

This page is made from the code by `python -m scripts.reference`.
"""


def format_argument(action: argparse.Action) -> str:
    """Return an argument's usage, such as `--count N`."""
    value = action.metavar or ("|".join(action.choices) if action.choices else action.dest.upper())
    words = list(value) if isinstance(value, tuple) else [value + ("…" if action.nargs in ("+", "*") else "")]
    return " ".join([*action.option_strings[:1], *([] if action.nargs == 0 else words)])


def format_table(actions: Iterable[argparse.Action]) -> str:
    ordered = sorted(actions, key=lambda action: (bool(action.option_strings), not action.required))
    cells = [(f"`{format_argument(action)}`".replace("|", r"\|"), action.help) for action in ordered]
    return "| Argument | Meaning |\n|---|---|\n" + "".join(f"| {name} | {meaning} |\n" for name, meaning in cells)


def format_signature(name: str, function: Any) -> str:
    """Return Markdown for the signature without annotations, and for the docstring, with `Args:` as a list."""
    parameters = inspect.signature(function).parameters.values()
    untyped = [parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"]
    docstring = re.sub(r"\n {4}(\*{0,2}\w+): ", r"\n- `\1`: ", inspect.getdoc(function) or "")
    docstring = re.sub(r"(?<!\n)\n(?!\n|- `) *", " ", docstring)  # joins wrapped lines
    return f"`{name}{inspect.Signature(untyped)}`\n\n{docstring}\n"


def iter_sections() -> Iterator[str]:
    yield INTRODUCTION
    (commands,) = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    shared: dict[str, argparse.Action] = {}
    for name, command in commands.choices.items():
        actions = {(action.option_strings or [action.dest])[0]: action for action in command._actions[1:]}
        common = [flag for flag in actions if flag in DATA_FLAGS]
        shared = {flag: actions[flag] for flag in (*common, *GLOBAL_OPTIONS)} | shared
        ordered = sorted(actions.values(), key=lambda action: bool(action.option_strings))
        usage = [
            f"[{format_argument(action)}]" if action.nargs in ("?", "*") else format_argument(action)
            for action in ordered
            if action.required or not action.option_strings
        ]
        yield f"## {name}\n\n`{' '.join(['vasr', name, *usage])}`: {command.description}.\n"
        yield format_table(action for flag, action in actions.items() if flag not in shared)
        if common:
            yield f"It also takes these [shared options](#shared-options): `{' '.join(common)}`.\n"
        yield format_signature(f"vasr.{name}", getattr(vasr, name))
    yield f"## Shared options\n\nEvery command takes `{'` and `'.join(GLOBAL_OPTIONS)}`.\n"
    yield format_table(shared[flag] for flag in (*DATA_FLAGS, *GLOBAL_OPTIONS))
    yield "## Python only\n"

    for name, methods in PYTHON_ONLY.items():
        yield format_signature(f"vasr.{name}", getattr(vasr, name))
        for method in methods:
            yield format_signature(f"{name}.{method}", getattr(getattr(vasr, name), method))


def render_page() -> str:
    return "\n".join(iter_sections())


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
