"""Ranges of numbers and dates in a `where` filter, and the numbers and dates in a column's cells."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from embeddings.runtime.errors import UserError, format_truncated_list
from vasr.core.bounds import BOUND_KEYS, COMPARISONS
from vasr.data.photos.cells import format_cell

Bounds = dict[str, str]  # a key of `COMPARISONS` -> its limit

DATE_CELL = re.compile(r"\d{4}-\d\d-\d\d")
PERIOD = re.compile(r"\d{4}(-\d\d(-\d\d( \d\d(:\d\d(:\d\d)?)?)?)?)?")
EARLIEST_TIME = "0001-01-01 00:00:00"  # completes a period
# Digits with separators, between optional units: "$1,299.00", "EUR 5", "19,99 €", "-3 °C".
QUANTITY = re.compile(
    r"(?P<sign>[+-]?)(?P<prefix>[^\w\s.,+-]|[A-Z]{3}|[A-Z]{1,2}\$)? ?"
    r"(?P<number>[+-]?(?:\d{1,3}(?:[ ']\d{3})+(?:[.,]\d+)?|[\d.,]*\d)(?:[eE][+-]?\d+)?) ?(?P<suffix>[^\d\s,.]{0,8})"
)
# A comma that cannot separate thousands, or points that must: "19,99", "0,125", "1.299,00", "1.299.000".
DECIMAL_COMMA = re.compile(r",(?:\d{1,2}|\d{4,})$|^[+-]?0,|\.\d{3}[.,]")


def parse_bounds(condition: Any) -> Bounds | None:
    """Return the bounds of "10..50", "..50", "<50" or {"min": 10, "below": 50}, or None if `condition` is no range."""
    if isinstance(condition, Mapping):
        if not condition or not condition.keys() <= COMPARISONS.keys():
            return None
        return {key: format_cell(limit).strip() for key, limit in condition.items() if limit is not None}
    if not isinstance(condition, str):
        return None
    if match := re.fullmatch(r"\s*([<>]=?)(.+)", condition):
        return {BOUND_KEYS[match[1]]: match[2].strip()}
    low, dots, high = (part.strip() for part in condition.partition(".."))
    bounds = {key: limit for key, limit in (("min", low), ("max", high)) if limit}
    return bounds if dots and bounds else None


def format_bounds(bounds: Bounds) -> str:
    symbols = {key: symbol for symbol, key in BOUND_KEYS.items()}
    return " and ".join(f"{symbols[key]} {limit}" for key, limit in bounds.items())


def parse_dates(texts: Collection[str]) -> dict[str, str]:
    """Return those of `texts` that are ISO dates, as "YYYY-MM-DD HH:MM:SS" in their own time zone."""
    dates = {}
    for text in filter(DATE_CELL.match, texts):
        with suppress(ValueError):
            dates[text] = str(datetime.fromisoformat(text).replace(tzinfo=None, microsecond=0))
    return dates


def parse_numbers(texts: Collection[str], column: str) -> dict[str, float]:
    """Return those of `texts` that are numbers. All have one decimal separator, and at most one unit or currency."""
    normalised = {text: unicodedata.normalize("NFKC", text).replace("−", "-") for text in texts}
    matches = {text: match for text in texts if (match := QUANTITY.fullmatch(normalised[text]))}
    units = {((match["prefix"] or "") + match["suffix"]).casefold() for match in matches.values()} - {""}
    if len(units) > 1:
        raise UserError(
            f"--where: the column {column} mixes the units {format_truncated_list(sorted(units))}, so a range cannot "
            "compare its numbers. Convert them to one unit, or list the labels."
        )
    has_decimal_comma = any(DECIMAL_COMMA.search(match["number"]) for match in matches.values())
    numbers = {}
    for text, match in matches.items():
        digits = re.sub(r"[ ']", "", match["sign"] + match["number"])
        if has_decimal_comma:  # a point before other than three digits is still a decimal point
            digits = re.sub(r"\.(?=\d{3}\b)", "", digits).replace(",", ".")
        with suppress(ValueError):
            numbers[text] = float(digits.replace(",", ""))
    return numbers


def select_dates(dates: Mapping[str, str], bounds: Bounds, column: str) -> set[str]:
    """Return the keys of `dates` within `bounds`. A limit is a whole period: "..2024-05" includes May 31."""
    selected = set(dates)
    for key, limit in bounds.items():
        if not (period := parse_period(limit)):
            raise UserError(
                f"--where {column}: expected a date such as 2024, 2024-05 or 2024-05-31, got {limit!r:.60}."
            )
        selected = {text for text in selected if COMPARISONS[key](dates[text][: len(period)], period)}
    return selected


def parse_period(limit: str) -> str | None:
    """Return a year, month, day or time as a prefix of "YYYY-MM-DD HH:MM:SS", or None if it is invalid."""
    period = limit.upper().replace("T", " ")
    if not PERIOD.fullmatch(period):
        return parse_dates([period]).get(period)  # with a time zone or a fraction of a second
    return period if parse_dates([period + EARLIEST_TIME[len(period) :]]) else None


def select_numbers(numbers: Mapping[str, float], bounds: Bounds, column: str) -> set[str]:
    """Return the keys of `numbers` within `bounds`."""
    selected = set(numbers)
    for key, limit in bounds.items():
        try:
            value = float(limit)
        except ValueError:
            raise UserError(f"--where {column}: expected a number such as 19.99, got {limit!r:.60}.") from None
        selected = {text for text in selected if COMPARISONS[key](numbers[text], value)}
    return selected
