"""`vasr solve`. Each kind of question imports its own modules, so that a matrix needs neither torch nor pandas."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from embeddings.images.memory import ImageLike, is_path
from embeddings.runtime.errors import UserError
from vasr.core import outputs

if TYPE_CHECKING:
    from vasr.commands.solve_queries import QueriesResult
    from vasr.engine.solving.solutions import Solution

MATRIX_OPTIONS = ("run", "reasoner", "option", "top", "out")
UNUSED_MATRIX_OPTIONS = ("cache", "device")  # accepted, as a script may pass them to every command


@overload
def solve(*terms: Any, queries: None = None, **options: Any) -> "Solution": ...
@overload
def solve(*, queries: Any, **options: Any) -> "QueriesResult": ...
def solve(  # type: ignore[misc]  # the overloads state only which result `queries` selects
    a: ImageLike | None = None,
    b: ImageLike | None = None,
    c: ImageLike | None = None,
    candidates: Sequence[ImageLike] = (),
    *,
    change: str | None = None,
    queries: Any = None,
    matrix: ImageLike | Sequence[ImageLike] | None = None,
    gallery: Any = None,
    pairs: Iterable[tuple[ImageLike, ImageLike]] | None = None,
    where: Mapping[str, Any] | None = None,
    exclude: Sequence[ImageLike] = (),
    top: int | None = None,
    out: str | Path | None = None,
    **options: Any,
) -> "Solution | QueriesResult":
    """A is to B as C is to which of `candidates`, or which image of a `gallery`?

    A term is an image or "text:WORDS". The options are those of `Solver` and of `Solver.solve`.
    With a `change` in words, A and B are omitted: the first term is C, and any others are candidates.
    With `queries`, a table as for `Solver.solve_table`, there are no terms, and `out` is a CSV file.
    A `matrix` is one image of the whole grid, a list of its 3 or 8 panels, or an npz file, which may also be `a`.
    Its `candidates` are a list of images, or one strip of them.
    """
    if matrix is None and b is None and c is None and is_path(a) and Path(str(a)).suffix.lower() == ".npz":
        matrix, a = a, None
    terms = [item for term in (a, b, c, candidates) if term is not None for item in _list_terms(term)]
    search_options: dict[str, Any] = {"where": where, "exclude": exclude, "top": top}
    if matrix is not None:
        options |= {"change": change, "queries": queries, "gallery": gallery, "pair": pairs, "where": where}
        return _solve_matrix(matrix, terms, options | {"exclude": list(exclude) or None, "top": top, "out": out})
    if queries is not None:
        from vasr.commands.solve_queries import solve_queries

        if terms or change is not None or pairs:
            raise UserError("--queries holds the terms and the changes. Remove the other terms, --change and --pair.")
        return solve_queries(queries, gallery, out, options, **search_options)

    from vasr.engine.solving.query import Question
    from vasr.engine.solving.solver import Solver

    if change is not None:
        if pairs:
            raise UserError("--pair is an example of the change, which --change gives in words. Remove one of them.")
        if not terms or (len(terms) > 1) == (gallery is not None):
            raise UserError("With --change, give one image, and then either a list of candidates or --gallery DIR.")
        outputs.IMAGE.check_destination(out, Question.from_change(terms[0], change, terms[1:]).terms)
        return Solver(gallery, **options).edit(terms[0], change, terms[1:], out=out, **search_options)
    if a is None or b is None or c is None:
        raise UserError(
            f"{'A' if a is None else 'B' if b is None else 'C'} is missing. Give A, B and C; or C and --change; "
            "or --queries F.csv; or --matrix IMAGE."
        )
    if is_path(candidates) or bool(len(candidates)) == (gallery is not None):
        raise UserError("After A, B and C, give either a list of candidates or --gallery DIR.")
    pairs = list(pairs or ())
    # Check `out` before the gallery is embedded.
    outputs.IMAGE.check_destination(out, Question.from_terms(a, b, c, candidates, pairs).terms)
    return Solver(gallery, **options).solve(a, b, c, candidates, pairs=pairs, out=out, **search_options)


def _list_terms(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _solve_matrix(matrix: Any, candidates: list[Any], options: dict[str, Any]) -> "Solution":
    from vasr.engine.solving.matrix import solve_matrix

    for name, value in options.items():
        if value is not None and name not in (*MATRIX_OPTIONS, *UNUSED_MATRIX_OPTIONS):
            raise UserError(f"--{name} is for photos, and does not apply to a matrix. Remove it.")
    return solve_matrix(matrix, candidates, **{name: options.get(name) for name in MATRIX_OPTIONS})
