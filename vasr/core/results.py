"""The base class of what public functions return: a dataclass with the keys of `--json`, which is also a table."""

import inspect
from dataclasses import InitVar, asdict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    type Hidden[T] = T
else:
    # `name: Hidden[T]` declares an attribute that the constructor takes, and that `asdict`, JSON, `repr`, `==` and the
    # table omit. `asdict` has no way to skip a real field, so this is an `InitVar` that `Result.__post_init__` stores.
    Hidden = InitVar


class Result:
    def __post_init__(self, *hidden_values: Any) -> None:
        annotations = {
            name: annotation
            for base in reversed(type(self).__mro__)
            for name, annotation in inspect.get_annotations(base).items()
        }
        names = [name for name, annotation in annotations.items() if isinstance(annotation, InitVar)]
        for name, value in zip(names, hidden_values, strict=True):
            object.__setattr__(self, name, value)

    def _list_rows(self) -> list[dict[str, Any]]:
        """Return the rows of `to_frame`: by default one row of the scalar fields."""
        values = asdict(self)  # type: ignore[call-overload]
        return [{name: value for name, value in values.items() if not isinstance(value, list | dict)}]

    def to_frame(self) -> "pd.DataFrame":
        """Return the result as a table. An interval becomes two columns."""
        import pandas as pd

        frame = pd.DataFrame(self._list_rows())
        for name in [name for name in frame if name.endswith("ci95")]:
            index = list(frame).index(name)
            intervals = [interval or (None, None) for interval in frame.pop(name)]
            frame.insert(index, f"{name}_low", [low for low, _ in intervals])
            frame.insert(index + 1, f"{name}_high", [high for _, high in intervals])
        return frame

    def _repr_html_(self) -> str:
        """Return the table and the notes as HTML, for notebooks."""
        from html import escape

        notes = "".join(f"<p>{escape(note)}</p>" for note in getattr(self, "notes", ()))
        return self.to_frame().to_html(index=False, na_rep="", max_rows=60, float_format="{:.3f}".format) + notes
