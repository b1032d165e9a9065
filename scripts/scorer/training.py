"""The scorer's training loop. Each step ranks a sample of one labelled set, hard negatives included."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from reasoners.adaptive.channels import Source
from reasoners.adaptive.evidence import EvidenceExtractor
from reasoners.adaptive.layout import DescriptorLayout
from reasoners.adaptive.scorer import Evidence, Scorer
from reasoners.vector.direction import MIN_REFERENCES
from vasr.data.photos.sampling import sample_analogies
from vasr.engine.evaluation.retrieval import get_expected_labels

QUERIES_PER_STEP, CANDIDATES_PER_STEP = 24, 160
ANALOGIES_PER_SET = 4000
WARMUP_SHARE = 0.099  # OneCycleLR divides by zero if the warm-up is exactly one step, as 0.1 of 10 steps is
NO_REFERENCES_SHARE = 0.15
ANONYMOUS_FACETS_SHARE = 0.4  # of steps in which every facet has the embedding of a user's facet
# The sources that a step hides, as for a ViT without a text tower, a CNN and imported embeddings, and their shares.
HIDDEN_SOURCES: dict[tuple[Source, ...], float] = {
    (): 0.72,
    (Source.WORDS,): 0.16,
    (Source.WORDS, Source.LAYER): 0.04,
    (Source.LAYER, Source.PIXELS): 0.04,
    (Source.WORDS, Source.LAYER, Source.PIXELS): 0.04,
}


@dataclass(frozen=True)
class TrainingConfig:
    steps: int = 3000
    learning_rate: float = 6e-3
    weight_decay: float = 0.05
    choice_weight: float = 1.0  # of the loss among four candidates, relative to the loss in the gallery
    match_weight: float = 3.0
    channel_dropout: float = 0.1
    seed: int = 0


@dataclass(frozen=True)
class Episode:
    """One labelled set, encoded with one choice of reference images."""

    extractor: EvidenceExtractor
    encodings: Tensor  # [image_count, width]
    codes: Tensor  # [image_count, attribute_count]; -1 where there is no label
    analogies: Tensor  # [n, 8]: A, B, C, the answer, and four candidates
    weight: float  # its relative frequency in training


def build_episodes(
    rows: Tensor,
    codes: np.ndarray,
    layout: DescriptorLayout,
    phrase_vectors: Tensor | None,
    weight: float,
    rng: np.random.Generator,
) -> list[Episode]:
    """Return a set's episodes: one without reference images, and some with random subsets of `rows` as references."""
    draws = [
        sample_analogies(codes, np.arange(len(rows)), ANALOGIES_PER_SET // 2, hard, rng)[0] for hard in (True, False)
    ]
    analogies = torch.from_numpy(np.concatenate(draws))
    counts = [count for count in (2 * MIN_REFERENCES, 200, 300) if count < 0.7 * len(rows)] + [len(rows)]
    shares = {0: NO_REFERENCES_SHARE} | dict.fromkeys(counts, (1 - NO_REFERENCES_SHARE) / len(counts))
    episodes = []
    for count, share in shares.items():
        extractor = EvidenceExtractor(layout)
        if phrase_vectors is not None:
            extractor.observe_text(phrase_vectors)
        extractor.observe_rows(rows[rng.permutation(len(rows))[:count].tolist()])
        encodings = extractor.encode_rows(rows)
        episodes.append(Episode(extractor, encodings, torch.from_numpy(codes), analogies, weight * share))
    return episodes


def find_right_answers(codes: Tensor, analogies: Tensor, candidates: Tensor) -> Tensor:
    """Return whether each of `candidates` [k] has the labels that each of `analogies` [b, ≥ 4] expects, [b, k]."""
    expected = get_expected_labels(codes, analogies[:, :3], analogies[:, 3])[:, None]
    return ((codes[candidates] == expected) | (expected < 0)).all(-1)


def hide_channels(evidence: Evidence, sources: Sequence[Source], dropout: float = 0) -> Evidence:
    """Return `evidence` without the channels of `sources`, and without a random share `dropout` of the others."""
    is_hidden = torch.isin(evidence.identities[:, 0], torch.tensor(sources, dtype=torch.long))
    is_hidden |= (torch.rand(len(is_hidden)) < dropout) & (evidence.identities[:, 0] != Source.VECTOR)
    visible_indices = (~is_hidden).nonzero()[:, 0]
    return Evidence(
        evidence.context[:, visible_indices],
        evidence.candidates.index_select(2, visible_indices),
        evidence.baselines * torch.tensor([[1], [Source.WORDS not in sources]]),
        evidence.statistics[:, visible_indices],
        evidence.identities[visible_indices],
    )


def compute_match_loss(logits: Tensor, is_right: Tensor) -> Tensor:
    """Return the log loss of each query's first answer, with the right answers in the gallery and with them removed."""
    best, first = logits.max(1, keepdim=True)
    best_wrong = logits.masked_fill(is_right, -torch.inf).amax(1)
    present = F.binary_cross_entropy_with_logits(best, is_right.gather(1, first).float())
    return (present + F.softplus(best_wrong).mean()) / 2


def compute_loss(scorer: Scorer, episode: Episode, config: TrainingConfig, rng: np.random.Generator) -> Tensor:
    analogies = episode.analogies[rng.integers(len(episode.analogies), size=QUERIES_PER_STEP).tolist()]
    priorities = torch.rand(len(episode.codes)).index_fill(0, analogies[:, 3:].flatten(), 1)
    candidates = priorities.topk(min(CANDIDATES_PER_STEP, len(priorities))).indices.sort().values
    evidence = episode.extractor(episode.encodings[analogies[:, :3]], episode.encodings[candidates])
    sources = list(HIDDEN_SOURCES)[rng.choice(len(HIDDEN_SOURCES), p=list(HIDDEN_SOURCES.values()))]
    if rng.random() < ANONYMOUS_FACETS_SHARE:
        identities = evidence.identities.clone()
        identities[identities[:, 0] == Source.WORDS, 1] = 0
        evidence = evidence._replace(identities=identities)
    scores, logits = scorer(hide_channels(evidence, sources, config.channel_dropout))

    choices = scores.gather(1, torch.searchsorted(candidates, analogies[:, 3:].contiguous()))
    choice_loss = (choices[:, 1:].logsumexp(1) - choices[:, 0]).mean()
    in_context = (candidates == analogies[:, :3, None]).any(1)
    is_right = find_right_answers(episode.codes, analogies, candidates) & ~in_context
    scores, logits = (values.masked_fill(in_context, -torch.inf) for values in (scores, logits))
    gallery_loss = (scores.logsumexp(1) - scores.masked_fill(~is_right, -torch.inf).logsumexp(1)).mean()
    match_loss = compute_match_loss(logits, is_right)
    return gallery_loss + config.choice_weight * choice_loss + config.match_weight * match_loss


def train_scorer(episodes: Sequence[Episode], config: TrainingConfig, on_step: Callable[[float], object]) -> Scorer:
    """Return a scorer trained from random weights. `on_step` receives each step's loss."""
    torch.manual_seed(config.seed)
    rng, scorer = np.random.default_rng(config.seed), Scorer()
    optimizer = torch.optim.AdamW(scorer.parameters(), weight_decay=config.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, config.learning_rate, config.steps, pct_start=WARMUP_SHARE, cycle_momentum=False
    )
    weights = np.array([episode.weight for episode in episodes])
    for index in rng.choice(len(episodes), config.steps, p=weights / weights.sum()).tolist():
        loss = compute_loss(scorer, episodes[index], config, rng)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(scorer.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        on_step(loss.item())
    return scorer.requires_grad_(False)
