"""The reasoner: an evidence extractor that is fitted to the user's images, and a scorer that ships pretrained."""

from importlib.resources import files

import torch
from safetensors.torch import load
from torch import Tensor

from reasoners.adaptive.evidence import EvidenceExtractor
from reasoners.adaptive.gate import detect_edits
from reasoners.adaptive.layout import get_layout
from reasoners.adaptive.scorer import Scorer
from reasoners.base import Reasoner, Task
from reasoners.vector.words import Vocabulary

SCORER_WEIGHTS = files("reasoners.adaptive") / "scorer.safetensors"
MAX_PAIRS = 8192  # of a query and a candidate that are scored at a time; each has about 300 similarities
GATE_BATCH_SIZE = 16


class Adaptive(Reasoner):
    """Infers what changes from A to B, and weighs colour, shape and meaning to match.

    It scores each candidate independently. A score is a logit: `compute_match` turns it into a probability.

    It uses words if `observe_text` is called, and reference images if `observe` is; neither is required. `facets` are
    the user's own, as for `Facets`.
    """

    grid = (2, 2)
    accepts_text = True
    reads_descriptors = True

    def __init__(self, task: Task, facets: Vocabulary | None = None) -> None:
        super().__init__(task)
        self.extractor = EvidenceExtractor(get_layout(task), facets)
        with torch.device("meta"):  # random initialisation would advance the caller's generator
            self.scorer = Scorer()
        self.scorer.load_state_dict(load(SCORER_WEIGHTS.read_bytes()), assign=True)
        self.scorer.requires_grad_(False)

    def phrases(self) -> list[str]:
        return self.extractor.words.phrases()

    def observe_text(self, vectors: Tensor) -> None:
        self.extractor.observe_text(vectors)

    def observe(self, vectors: Tensor) -> None:
        self.extractor.observe_rows(vectors)

    def precompute_cells(self, cells: Tensor) -> Tensor:
        return self.extractor.encode_rows(cells)

    def score_precomputed(self, context: Tensor, candidates: Tensor) -> Tensor:
        return self.scorer(self.extractor(context, candidates))[1]

    def score_gallery(self, context: Tensor, gallery: Tensor) -> Tensor:
        scores = []
        for candidates in gallery.split(MAX_PAIRS):
            batches = context.split(MAX_PAIRS // len(candidates))
            scores.append(torch.cat([self.score_precomputed(batch, candidates) for batch in batches]))
        return torch.cat(scores, dim=1)

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        cells = torch.cat([context, candidates], dim=1)
        encodings = self.precompute_cells(cells.flatten(0, 1)).unflatten(0, cells.shape[:2])
        return self.score_precomputed(encodings[:, :3], encodings[:, 3:])

    def compute_match(self, scores: Tensor) -> Tensor:
        """Return the probability that each answer is right, calibrated for the first answer from a gallery."""
        return scores.sigmoid()

    def select_edit_queries(self, context: Tensor) -> Tensor:
        """Return bool [b] for stored rows [b, 3, ·]: the queries that `correspondence` should score instead."""
        thumbnails = self.extractor.layout.unpack_rows(context[:, :2].float()).thumbnail
        if not thumbnails.numel():
            return super().select_edit_queries(context)
        return torch.cat([detect_edits(*pairs.unbind(1)) for pairs in thumbnails.split(GATE_BATCH_SIZE)])
