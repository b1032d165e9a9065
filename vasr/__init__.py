"""Solve visual analogies and Raven matrices. Each `vasr` command is a function here, with the same options."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from embeddings.backbones.custom import Backbone as Backbone
from embeddings.runtime.errors import UserError as UserError
from embeddings.runtime.process import configure as configure
from embeddings.runtime.process import use_reference_kernels as use_reference_kernels
from vasr.core.version import __version__ as __version__

if TYPE_CHECKING:
    from reasoners import Batch as Batch
    from reasoners import Reasoner as Reasoner
    from reasoners import Recipe as Recipe
    from reasoners import Task as Task
    from vasr.commands.audit import audit as audit
    from vasr.commands.build import build as build
    from vasr.commands.cache import cache as cache
    from vasr.commands.compare import compare as compare
    from vasr.commands.demo import demo as demo
    from vasr.commands.embed import embed as embed
    from vasr.commands.evaluate import eval as eval
    from vasr.commands.export import export as export
    from vasr.commands.generate import generate as generate
    from vasr.commands.label import label as label
    from vasr.commands.pack import pack as pack
    from vasr.commands.solve import solve as solve
    from vasr.commands.train import train as train
    from vasr.engine.scoring.torch_dataset import ProblemDataset as ProblemDataset
    from vasr.engine.solving.gallery import Gallery as Gallery
    from vasr.engine.solving.solver import Solver as Solver
    from vasr.papers.reproduce import reproduce as reproduce
    from vasr.web.report import report as report
    from vasr.web.serve import serve as serve


# Imported on first use, so that `vasr --help` and a cached `embed` do not import torch.
_LAZY_EXPORTS = {
    "Batch": "reasoners",
    "Gallery": "vasr.engine.solving.gallery",
    "ProblemDataset": "vasr.engine.scoring.torch_dataset",
    "Reasoner": "reasoners",
    "Recipe": "reasoners",
    "Solver": "vasr.engine.solving.solver",
    "Task": "reasoners",
    "audit": "vasr.commands.audit",
    "build": "vasr.commands.build",
    "cache": "vasr.commands.cache",
    "compare": "vasr.commands.compare",
    "demo": "vasr.commands.demo",
    "embed": "vasr.commands.embed",
    "eval": "vasr.commands.evaluate",
    "export": "vasr.commands.export",
    "generate": "vasr.commands.generate",
    "label": "vasr.commands.label",
    "pack": "vasr.commands.pack",
    "report": "vasr.web.report",
    "reproduce": "vasr.papers.reproduce",
    "serve": "vasr.web.serve",
    "solve": "vasr.commands.solve",
    "train": "vasr.commands.train",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module 'vasr' has no attribute {name!r}")
    return getattr(import_module(_LAZY_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return sorted([*_LAZY_EXPORTS, "Backbone", "UserError", "configure", "use_reference_kernels", "__version__"])
