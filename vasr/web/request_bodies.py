"""The fields of the API's JSON bodies. Each is declared once, for validation and for the OpenAPI description."""

import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple

from flask import abort, request

from vasr.core.bounds import COMPARISONS
from vasr.engine.solving.query import MAX_PAIRS
from vasr.web.schemas import BOOLEAN, INTEGER, STRING, Schema, make_array, make_map, make_object, make_reference

MAX_ITEMS = 1000  # images, answers, candidates or exclusions in one request
MAX_BATCH_QUERIES = 100
MAX_FACETS, MAX_FACET_WORDS, MAX_WORD_LENGTH = 8, 32, 100
MAX_MATRIX_IMAGES = 16  # of the panels, and of the candidates
LIMITS = {
    "batch_queries": MAX_BATCH_QUERIES,
    "facets": MAX_FACETS,
    "facet_words": MAX_FACET_WORDS,
    "pairs": MAX_PAIRS,
    "items": MAX_ITEMS,
}


class Field(NamedTuple):
    is_valid: Callable[[Any], bool]
    expected: str  # completes "KEY must be …"
    schema: Schema


def _is_string(value: Any) -> bool:
    return isinstance(value, str)


def _is_list(value: Any, is_item: Callable[[Any], bool], max_count: int = MAX_ITEMS) -> bool:
    return isinstance(value, list) and len(value) <= max_count and all(map(is_item, value))


def _is_pair(value: Any) -> bool:
    return _is_list(value, _is_string) and len(value) == 2


def _is_condition(value: Any) -> bool:
    if isinstance(value, dict):
        limits = value.values()
        return (
            bool(value) and value.keys() <= COMPARISONS.keys() and all(isinstance(v, str | int | float) for v in limits)
        )
    return isinstance(value, str | int | float)


def _is_filter(value: Any) -> bool:
    return isinstance(value, dict) and all(_is_condition(v) or _is_list(v, _is_condition) for v in value.values())


def _is_facets(value: Any) -> bool:
    def is_word(word: Any) -> bool:
        return isinstance(word, str) and len(word) <= MAX_WORD_LENGTH

    is_small_object = isinstance(value, dict) and len(value) <= MAX_FACETS
    return is_small_object and all(is_word(k) and _is_list(v, is_word, MAX_FACET_WORDS) for k, v in value.items())


def _make_list_field(items: str, max_count: int = MAX_ITEMS) -> Field:
    expected = f"a list of up to {max_count:,} {items}"
    return Field(lambda value: _is_list(value, _is_string, max_count), expected, make_array(STRING, max_count))


SCALAR_SCHEMA = {"type": ["string", "number", "boolean"]}
CONDITION_SCHEMA = {"anyOf": [SCALAR_SCHEMA, make_object(dict.fromkeys(COMPARISONS, SCALAR_SCHEMA), COMPARISONS)]}
TERM = Field(_is_string, 'an image id, a file name of the gallery, or "text:WORDS"', STRING)
TOP = Field(
    lambda value: isinstance(value, int | str),
    f"an integer from 1 to {MAX_ITEMS:,}",
    INTEGER | {"minimum": 1, "maximum": MAX_ITEMS},
)
QUESTION_FIELDS = dict.fromkeys("abc", TERM) | {"change": Field(_is_string, 'words, such as "long sleeves"', STRING)}
SOLVE_FIELDS = QUESTION_FIELDS | {
    "candidates": _make_list_field('image ids, file names or "text:WORDS"'),
    "pairs": Field(
        lambda value: _is_list(value, _is_pair, MAX_PAIRS),
        f"a list of up to {MAX_PAIRS} lists of two terms",
        make_array(make_array(STRING, 2) | {"minItems": 2}, MAX_PAIRS),
    ),
    "where": Field(
        _is_filter,
        'an object that maps each column to a label, a range ("10..50" or {"min": 10, "below": 50}) or a list of them',
        make_map({"anyOf": [CONDITION_SCHEMA, make_array(CONDITION_SCHEMA, MAX_ITEMS)]}),
    ),
    "exclude": _make_list_field("image ids or file names"),
    "facets": Field(
        _is_facets,
        f"an object that maps up to {MAX_FACETS} names to lists of up to {MAX_FACET_WORDS} words, "
        f"each of up to {MAX_WORD_LENGTH} characters",
        make_map(make_array(STRING | {"maxLength": MAX_WORD_LENGTH}, MAX_FACET_WORDS)) | {"maxProperties": MAX_FACETS},
    ),
    "reasoner": Field(_is_string, "one of the names in /api/status", STRING),
    "top": TOP,
}
FEEDBACK_FIELDS = QUESTION_FIELDS | {
    "answer": TERM,
    "correct": Field(lambda value: isinstance(value, bool), "true or false", BOOLEAN),
}
BATCH_FIELDS = {
    "queries": Field(
        lambda value: isinstance(value, list) and len(value) <= MAX_BATCH_QUERIES,
        f"a list of up to {MAX_BATCH_QUERIES} queries",
        make_array(make_reference("Query"), MAX_BATCH_QUERIES),
    )
}
MATRIX_IMAGES = _make_list_field("image ids or file names", MAX_MATRIX_IMAGES)
MATRIX_FIELDS = {"panels": MATRIX_IMAGES, "candidates": MATRIX_IMAGES, "top": TOP}


def read_json_body() -> Any:
    """Return the request's JSON, or None if it is invalid."""
    try:
        return request.get_json(force=True, silent=True)
    except RecursionError:
        return None


def parse_integer(name: str, value: Any, low: int, high: int) -> int:
    text = str(value)
    if not (text.isascii() and text.isdecimal() and len(text) <= len(str(high)) and low <= int(text) <= high):
        abort(400, f"{name} must be an integer from {low} to {high:,}, got {text!r:.40}.")
    return int(text)


def parse_fields(body: Any, fields: dict[str, Field], *required: str) -> dict[str, Any]:
    """Return the validated values of `body`. A null counts as absent."""
    if not isinstance(body, dict):
        abort(400, f"The body must be a JSON object with the keys {', '.join(required)}, got {reprlib.repr(body)}.")
    values = {key: value for key, value in body.items() if value is not None}
    for key, field in fields.items():
        if (key in values or key in required) and not field.is_valid(values.get(key)):
            abort(400, f"{key} must be {field.expected}, got {reprlib.repr(values.get(key))}.")
    if unknown := body.keys() - fields.keys():
        abort(400, f"Unknown key {min(unknown)!r:.40}. The keys are {', '.join(fields)}.")
    if "top" in values:
        values["top"] = parse_integer("top", values["top"], 1, MAX_ITEMS)
    return values


def parse_question(body: Any, fields: dict[str, Field], *required: str) -> dict[str, Any]:
    """Return keywords for `GalleryService` from a body that has a, b and c, or else change and c."""
    has_change = isinstance(body, dict) and body.get("change") is not None
    roles = "c" if has_change else "abc"
    values = parse_fields(body, fields, *roles, *required)
    if has_change and values.keys() & {"a", "b", "pairs"}:
        abort(400, "change replaces a, b and pairs. Remove it, or remove them.")
    terms = [values.pop(role) for role in roles]
    return values | {"terms": terms}
