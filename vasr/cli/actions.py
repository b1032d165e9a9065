"""Custom argparse actions, and a subcommand parser that suggests corrections."""

import argparse
import difflib
import json
import re
from typing import Any

import vasr
from vasr.core.bounds import BOUND_KEYS

COMMA_IN_LIMIT = re.compile(r"\d,\d+\.\.|\.\.\d+,\d")  # as in 1,000..2,500


class StoreOnceAction(argparse.Action):
    """Store one value. argparse's default action would silently keep the last of several."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, option: Any = None) -> None:
        if hasattr(namespace, self.dest) and getattr(namespace, self.dest) != values:
            raise vasr.UserError(
                f"{option} is given twice, as {getattr(namespace, self.dest)!r} and {values!r}. It takes one value; "
                "run the command once for each."
            )
        setattr(namespace, self.dest, values)


class KeyValueAction(argparse.Action):
    """Collect KEY=VALUE arguments in a dictionary. A value is parsed as JSON if possible, else it is a string."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, option: Any = None) -> None:
        key, equals, value = values.partition("=")
        if not equals:
            parser.error(f"{option} takes KEY=VALUE, got {values!r}")
        try:
            value = json.loads(value)
        except ValueError:
            value = {"True": True, "False": False}.get(value, value)
        keywords, name = vars(namespace).setdefault(self.dest, {}), key.replace("-", "_")
        if keywords.setdefault(name, value) != value:
            raise vasr.UserError(
                f"{option} {key} is given twice, as {keywords[name]!r} and {value!r}. It takes one value; run the "
                "command once for each."
            )


class WordListAction(argparse.Action):
    """Collect NAME=WORD,WORD… arguments in a dictionary of lists."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, option: Any = None) -> None:
        name, equals, words = values.partition("=")
        if not equals:
            raise vasr.UserError(f"{option} takes NAME=WORD,WORD…, as in colour=black,red; got {values!r}.")
        lists = vars(namespace).setdefault(self.dest, {})
        lists.setdefault(name.strip(), []).extend(word.strip() for word in words.split(","))


class WhereAction(WordListAction):
    """Also collect comparisons such as price<50. Those on one column become one range: {"min": …, "below": …}."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, option: Any = None) -> None:
        where = vars(namespace).setdefault(self.dest, {})
        comparison = re.fullmatch(r"([^=<>]+)([<>]=?)([^=]+)", values)
        if not comparison and "=" not in values:
            raise vasr.UserError(
                f"{option} takes COLUMN=LABEL,LABEL…, COLUMN=LOW..HIGH or, in quotes, 'COLUMN<LIMIT'; got {values!r}."
            )
        if COMMA_IN_LIMIT.search(values):
            raise vasr.UserError(
                f"{option} {values}: a comma next to a range is ambiguous. Write limits as 1000..2500 or 9.50..20, "
                "and put a space after a comma that separates alternatives."
            )
        name = (comparison[1] if comparison else values.partition("=")[0]).strip()
        if name in where and isinstance(where[name], dict) != bool(comparison):
            raise vasr.UserError(
                f"{option} {name} has both labels and a comparison. Use one, or {name}=LABEL,LOW..HIGH."
            )
        if not comparison:
            super().__call__(parser, namespace, values, option)
        elif where.setdefault(name, {}).setdefault(BOUND_KEYS[comparison[2]], comparison[3]) != comparison[3]:
            raise vasr.UserError(f"{option} {name}{comparison[2]} is given twice, with different limits. Keep one.")


class TextPairAction(argparse.Action):
    """Collect OLD=NEW arguments in a dictionary, unchanged. OLD may hold `=` too, as a row's options do."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, option: Any = None) -> None:
        old, equals, new = values.partition(")=") if ")=" in values else values.partition("=")
        if not equals:
            raise vasr.UserError(f"{option} takes OLD=NEW, as in relation=Ours; got {values!r}.")
        vars(namespace).setdefault(self.dest, {})[old + equals[:-1]] = new


class OptionalPathsAction(argparse.Action):
    """Store a list of paths, or True if the option has no arguments."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, option: Any = None) -> None:
        previous: Any = getattr(namespace, self.dest, True)
        setattr(namespace, self.dest, [*([] if previous is True else previous), *values] or True)


class CommandParser(argparse.ArgumentParser):
    """Rejects an unknown option with the subcommand's usage. argparse would show the top-level usage."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            flags = re.findall(r"--[\w-]+", self.format_usage())
            close_matches = difflib.get_close_matches(unknown[0].partition("=")[0], flags, 1)
            self.error(
                f"unrecognized arguments: {' '.join(unknown)}"
                + (f". Did you mean {close_matches[0]}?" if close_matches else "")
            )
        return parsed, unknown
