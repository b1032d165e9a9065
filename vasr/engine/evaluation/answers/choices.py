"""Parse the cells of an answers table: a letter, a number or a file name, alone or in a model's reply."""

import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from vasr.data.photos.names import clean_name, to_name_key

_TOKEN = r"(?P<token>[A-Za-z]|\d{1,4}(?:[.,]0+)?)"
_NOUN = r"(?i:(?:answer|option|choice|candidate|image|picture|panel|letter|number)\b[^\w+−-]*)"
_CUE = (
    r"""(?i:\b(?:answer|choice|prediction|(?:correct|best) \w+)(?: is\b| would be\b|(?= ?[:=>"'*]))"""
    r"|\bI (?:choose|pick|select)\b|\\boxed\b)"
)
WHOLE_CELL = re.compile(rf"[^\w+−-]*{_NOUN}?{_TOKEN}\W*")  # "b", "(B).", "**2**", "Option B"
FIRST_WORD = re.compile(rf"[(\[*]*{_NOUN}?{_TOKEN}(?:[)\]*]+|[.:](?=\s)|\s*\n| [-–—] )")  # "B) because …"
LIST_ITEM = re.compile(rf"\n[ (\[*-]*{_NOUN}?{_TOKEN}[.:)\]*]+ +\w")  # a reply that goes through the candidates
LAST_LINE = re.compile(rf"\n[ (\[*]*{_NOUN}?{_TOKEN}[.)\]*]*$")
# A letter in a sentence may be the word "a" or "I". Those count only before punctuation.
AFTER_CUE = re.compile(
    rf"{_CUE}[^\w+−-]*(?:- )?{_NOUN}?(?![a-zAI] +(?!because|since|as\b)[a-z]){_TOKEN}(?![\w']|[.,]\d)"
)
ALTERNATIVE = re.compile(r"\W*(?:\bor\b|\band\b|[,/&])\W*(?:[A-HJ-Z]|\d+)(?: *(?:[^\w\s]|\n|$)| or\b| and\b)")


class Choice(NamedTuple):
    kind: Literal["letter", "number", "candidate"]
    value: int  # a letter's index from 0; the number as written; or the index of a named candidate in the data


def parse_choice(text: str) -> Choice | None:
    """Return the one letter or number that `text` gives as its answer, or None if there is none or several."""
    text = unicodedata.normalize("NFKC", text).strip()
    if re.fullmatch(r"\d([.,]\d+)?[eE]\+?0*\d", text):  # as `numpy.savetxt` writes an index
        text = f"{float(text.replace(',', '.')):g}"
    matches = [match] if (match := WHOLE_CELL.fullmatch(text)) else list(AFTER_CUE.finditer(text))
    if matches and text[: matches[-1].start()].rstrip().lower().endswith("final"):
        matches = matches[-1:]
    if not matches:
        first_word = None if LIST_ITEM.search(text) else FIRST_WORD.match(text)
        matches = list(filter(None, [first_word, LAST_LINE.search(text)]))
    tokens = {match["token"].upper() for match in matches}
    if len(tokens) != 1 or any(ALTERNATIVE.match(text, match.end("token")) for match in matches):
        return None
    token = tokens.pop()
    if token.isalpha():
        return Choice("letter", ord(token) - ord("A"))
    return Choice("number", int(re.split("[.,]", token)[0]))


def parse_exported_name(text: str, export_id: str) -> Choice | None:
    """Return the letter in the file name of one of the problem's exported candidates."""
    match = re.search(rf"{export_id}-([a-z])\b", text.lower())
    return parse_choice(match[1]) if match else None


def find_named_candidate(text: str, names: Sequence[str]) -> Choice | None:
    """Return the candidate that `text` names: exactly, by its `to_name_key`, or by more or less of its path."""
    if (name := clean_name(text)) in names:
        return Choice("candidate", names.index(name))
    key, keys = to_name_key(text), list(map(to_name_key, names))
    matches = [index for index, other in enumerate(keys) if other == key] or [
        index for index, other in enumerate(keys) if key.endswith(f"/{other}") or other.endswith(f"/{key}")
    ]
    if not matches and len(key) > 1 and not key.isdecimal():  # without its suffix, unless that leaves a choice
        matches = [index for index, other in enumerate(keys) if key == PurePosixPath(other).stem]
    return Choice("candidate", matches[0]) if len({names[index] for index in matches}) == 1 else None


def parse_scores(cells: Sequence[str]) -> list[float] | None:
    """Return each candidate's score, or None if a cell is no number or no score is finite. A blank ranks last."""
    scores = []
    for cell in cells:
        text = unicodedata.normalize("NFKC", cell).replace("−", "-").replace(" ", "")
        text = re.sub(r"[.,](?=\d{3}[.,])", "", text).replace(",", ".")  # the last separator is the decimal one
        try:
            scores.append(float(text.removesuffix("%") or "-inf") / (100 if text.endswith("%") else 1))
        except ValueError:
            return None
    return None if any(map(math.isnan, scores)) or max(scores) == -math.inf else scores
