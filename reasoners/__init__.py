"""The reasoner registry. Reasoners map tensors to scores, and do no file I/O."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, get_args

if TYPE_CHECKING:
    from reasoners.base import Batch, IncompatibleReasonerError, Reasoner, Recipe, Task

__all__ = [
    "CONTROLS",
    "DEFAULT_REASONER",
    "EDIT_REASONER",
    "OBJECT_REASONER",
    "OPT_IN_REASONERS",
    "REGISTRY",
    "TEXT_REASONER",
    "Batch",
    "IncompatibleReasonerError",
    "Reasoner",
    "Recipe",
    "Task",
    "build_reasoner",
    "check_options",
    "find_reasoner_class",
    "get_option_defaults",
]

REGISTRY = {
    "relation": "reasoners.vector.relation:Relation",
    "adaptive": "reasoners.adaptive.model:Adaptive",
    "facets": "reasoners.vector.facets:Facets",
    "direction": "reasoners.vector.direction:Direction",
    "correspondence": "reasoners.patch.correspondence:Correspondence",
    "arithmetic": "reasoners.vector.zero_shot:Arithmetic",
    "concat": "reasoners.vector.concat:Concat",
    "supervised-arithmetic": "reasoners.vector.concat:SupervisedArithmetic",
    "pong": "reasoners.pong.model:PoNG",
    "copinet": "reasoners.pixel.copinet:CoPINet",
    "dcnet": "reasoners.pixel.dcnet:DCNet",
    "scl": "reasoners.pixel.scl:SCL",
    "relbase": "reasoners.pixel.relbase:RelBase",
    "predrnet": "reasoners.pixel.predrnet:PredRNet",
    "drnet": "reasoners.pixel.drnet:DRNet",
    "seq2seq": "reasoners.symbolic.seq2seq:Seq2Seq",
    "induction": "reasoners.symbolic.induction:Induction",
    "pixel-induction": "reasoners.perception.pixel_induction:PixelInduction",
    "objects": "reasoners.objects.model:Objects",
    "candidates-only": "reasoners.vector.candidates_only:CandidatesOnly",
    "nearest-b": "reasoners.vector.zero_shot:NearestB",
    "nearest-c": "reasoners.vector.zero_shot:NearestC",
    "farthest-a": "reasoners.vector.zero_shot:FarthestA",
    "avoid-c": "reasoners.vector.zero_shot:AvoidC",
}
DEFAULT_REASONER = "adaptive"  # it takes the option `facets`
EDIT_REASONER = "correspondence"  # for the queries that a reasoner's `select_edit_queries` selects
OBJECT_REASONER = "objects"  # for queries about several things on a plain background
TEXT_REASONER = "facets"  # for queries with a text term, which has no descriptors
CONTROLS = ("candidates-only", "nearest-b", "nearest-c", "farthest-a", "avoid-c")
# `compare` runs these only when they are named: each trains for days on a CPU.
OPT_IN_REASONERS = ("scl", "relbase", "predrnet", "drnet")


def __getattr__(name: str) -> Any:
    """Import `reasoners.base` on first use: it needs torch, and `reasoners.objects.solver` must load without it."""
    if name in __all__:
        return pkgutil.resolve_name(f"reasoners.base:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def find_reasoner_class(name: str) -> "type[Reasoner]":
    """Import and return a reasoner class.

    Args:
        name: A key of `REGISTRY`, or `package.module:Class`.

    Raises:
        IncompatibleReasonerError: If `name` does not resolve to a valid subclass of `Reasoner`.
    """
    from reasoners.base import Cell, IncompatibleReasonerError, Reasoner

    if name not in REGISTRY and ":" not in name:
        raise IncompatibleReasonerError(
            f"the name is not registered. Choose from {', '.join(REGISTRY)}, or give module:Class"
        )
    try:
        reasoner_class = pkgutil.resolve_name(REGISTRY.get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        raise IncompatibleReasonerError(f"{error}. Install its module, or add its directory to PYTHONPATH") from error
    if not (isinstance(reasoner_class, type) and issubclass(reasoner_class, Reasoner)):
        raise IncompatibleReasonerError("it is not a subclass of vasr.Reasoner")
    cell_types = get_args(Cell)
    for cell_type in [reasoner_class.reads] if isinstance(reasoner_class.reads, str) else reasoner_class.reads:
        if cell_type not in cell_types:
            raise IncompatibleReasonerError(
                f"its `reads` names {cell_type!r}, which is not a cell type. Choose from {', '.join(cell_types)}"
            )
    return reasoner_class


def build_reasoner(name: str, task: "Task", options: Mapping[str, Any] | None = None) -> "Reasoner":
    """Return a new reasoner for `task`. `options` are keyword arguments of its constructor."""
    reasoner_class = find_reasoner_class(name)
    check_options(reasoner_class, options or {})
    return reasoner_class(task, **(options or {}))


def get_option_defaults(reasoner_class: "type[Reasoner]") -> dict[str, Any]:
    """Return the keywords of a reasoner's constructor, with their defaults."""
    parameters = list(inspect.signature(reasoner_class).parameters.values())[1:]  # the first is the task
    return {parameter.name: parameter.default for parameter in parameters}


def check_options(reasoner_class: "type[Reasoner]", options: Mapping[str, Any]) -> None:
    """Reject an option that the constructor lacks, or whose type differs from that of its default."""
    from reasoners.base import IncompatibleReasonerError

    defaults = get_option_defaults(reasoner_class)
    for key, value in options.items():
        if key not in defaults:
            raise IncompatibleReasonerError(
                f"it has no option {key!r}; its options are: {', '.join(defaults) or 'none'}"
            )
        expected_type = type(defaults[key])
        accepted_types = (float, int) if expected_type is float else (expected_type,)
        if expected_type in (bool, int, float, str) and type(value) not in accepted_types:
            raise IncompatibleReasonerError(
                f"option {key} takes a value like {defaults[key]!r} ({expected_type.__name__}), got {value!r}"
            )
