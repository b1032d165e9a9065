"""Names for the two answer keys of a data set that has an alternative one."""

from typing import NamedTuple


class AnswerNames(NamedTuple):
    """How results describe `Problems.answer` and `Problems.alternative_answer`, after the word "against"."""

    primary: str = "the answer"
    alternative: str = "the alternative answer"
