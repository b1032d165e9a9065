import pickle
from dataclasses import KW_ONLY, asdict, dataclass, replace

from vasr.core.results import Hidden, Result


@dataclass(frozen=True)
class ParentResult(Result):
    count: int
    _: KW_ONLY
    names: Hidden[list[str] | None] = None


@dataclass(frozen=True)
class ChildResult(ParentResult):
    title: str
    secret: Hidden[int] = 0


def test_hidden_fields_are_attributes_only():
    result = ChildResult(1, "a", 7, names=["x"])
    assert asdict(result) == {"count": 1, "title": "a"}
    assert (repr(result), list(result.to_frame())) == ("ChildResult(count=1, title='a')", ["count", "title"])
    assert result == ChildResult(1, "a")
    for copy in (result, replace(result, count=2), pickle.loads(pickle.dumps(result))):
        assert (copy.names, copy.secret) == (["x"], 7)
