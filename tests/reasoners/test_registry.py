import pytest

import reasoners
from reasoners import IncompatibleReasonerError, Task


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("pongg", {}, "Choose from"),
        ("no.such:Thing", {}, "PYTHONPATH"),
        ("json:JSONDecoder", {}, "not a subclass"),
        ("pong", {"depth": 2}, "options are: ablation"),
        ("pong", {"ablation": 3}, "takes a value like"),
        ("pong", {"ablation": "all"}, "no-tcn"),
        ("relation", {"rank": 0}, "rank must be at least 1, got 0"),
        ("relation", {"members": -1}, "members must be at least 1, got -1"),
        ("relation", {"see": "abd"}, "some of abc; got 'abd'"),
    ],
)
def test_invalid_name_or_option_error_gives_remedy(name, options, message):
    with pytest.raises(IncompatibleReasonerError, match=message):
        reasoners.build_reasoner(name, Task(2, 2, 4, "vectors", (48,)), options)


class ReadsTokens(reasoners.Reasoner):
    reads = ("vectors", "tokens")


def test_unknown_cell_type_error_lists_valid_types():
    with pytest.raises(IncompatibleReasonerError, match=r"'tokens'.*vectors, patches, pixels, images, symbols"):
        reasoners.find_reasoner_class(f"{__name__}:ReadsTokens")
