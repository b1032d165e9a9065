"""From stored rows to the similarities that the scorer reads."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reasoners.adaptive.channels import AXIS_RANGES, RANK, Channel, Source, Subspaces
from reasoners.adaptive.layout import DescriptorLayout
from reasoners.adaptive.pixels import PIXEL_WIDTHS, compute_pixel_descriptors
from reasoners.adaptive.scorer import STATISTIC_COUNT, Evidence
from reasoners.adaptive.word_channels import TRAINED_VARIANT_INDEX, WORD_VARIANT_COUNT, WordChannels
from reasoners.base import Task
from reasoners.vector.direction import score_direction_cosines
from reasoners.vector.facets import score_facet_cosines
from reasoners.vector.segments import Segments
from reasoners.vector.words import Vocabulary

MAX_REFERENCES, KEY_SCALE = 2048, 100
SCALE_REFERENCES = 256  # for each channel's standard deviation
CHUNK_ROWS = 256
MIN_DISTANCE = 1e-4


class EvidenceExtractor(nn.Module):
    """Encodes each image as one unit vector for each of `channels`, concatenated, and compares such encodings."""

    statistics: Tensor  # [channels, STATISTIC_COUNT] of the references; later rows are unused
    identities: Tensor

    def __init__(self, layout: DescriptorLayout, facets: Vocabulary | None = None) -> None:
        super().__init__()
        self.layout = layout
        widths = {
            Source.VECTOR: [layout.vector_width],
            Source.LAYER: [layout.layer_width] * layout.layer_count,
            Source.PIXELS: PIXEL_WIDTHS if layout.thumbnail_side else (),
        }
        self.subspaces = Subspaces(widths)
        descriptor_count = len(self.subspaces.bases)
        self.words = WordChannels(Task(2, 2, 1, "vectors", (layout.vector_width,)), facets, RANK * descriptor_count)
        max_channel_count = WORD_VARIANT_COUNT * len(self.words.word_counts) + 1 + len(AXIS_RANGES) * descriptor_count
        self.register_buffer("statistics", torch.zeros(max_channel_count, STATISTIC_COUNT))
        self.register_buffer("identities", torch.empty(0, 3, dtype=torch.long), persistent=False)
        self._update_channels()
        self.register_load_state_dict_post_hook(lambda module, _: module._update_channels())

    def _update_channels(self) -> None:
        """List the channels in the order of `encode_rows`: the words', `direction`'s, then the subspaces'."""
        self.has_text, self.has_references = bool(self.words.words.any()), bool(self.words.direction.reference_count)
        word_channels = self.words.list_channels(self.has_references) if self.has_text else []
        direction_channel = Channel(Source.VECTOR, 1, int(self.has_references), self.words.direction.descriptor_width)
        channels = [*word_channels, direction_channel, *self.subspaces.list_channels(self.has_references)]
        self.word_channel_count = len(word_channels)
        self.segments = Segments([channel.width for channel in channels], self.statistics.device)
        self.identities = torch.tensor([channel[:3] for channel in channels], device=self.statistics.device)

    def observe_text(self, vectors: Tensor) -> None:
        self.words.observe_text(vectors)
        self._update_channels()

    def observe_rows(self, rows: Tensor) -> None:
        """Fit to reference images [n, row width]. Too few for `direction` to use are ignored."""
        # A pseudo-random key of each vector selects the references, so that adding one row replaces at most one.
        keys = (self.layout.unpack_rows(rows).vector.double().sum(1) * KEY_SCALE).remainder(1)
        rows = rows[keys.argsort(stable=True)[:MAX_REFERENCES]].to(self.statistics)
        baseline = self.words if self.has_text else self.words.direction
        baseline.observe(self.layout.unpack_rows(rows).vector)
        self._update_channels()
        if not self.has_references:
            return
        chunks = zip(*map(self._compute_descriptors, rows.split(CHUNK_ROWS)), strict=True)
        descriptors = [torch.cat(values) for values in chunks]
        self.subspaces.fit_axes(descriptors)
        if self.has_text:
            self.words.fit_classifiers(descriptors[0], self.subspaces(descriptors, True)[-1])
        encodings = self._encode_descriptors([values[:SCALE_REFERENCES] for values in descriptors])
        self.statistics[: len(self.identities)] = self._compute_statistics(encodings)

    def _compute_statistics(self, encodings: Tensor) -> Tensor:
        """Return each channel's `Evidence.statistics`, from the references' `encodings`."""
        rows = []
        for vectors in encodings.split(self.segments.widths, dim=-1):
            cosines = (vectors @ vectors.T).fill_diagonal_(0)
            scale = cosines.norm() / (len(cosines) * (len(cosines) - 1)) ** 0.5
            skewness = cosines.pow(3).mean() / (scale + MIN_DISTANCE) ** 3
            rows.append(torch.stack([(4 * scale + MIN_DISTANCE).log(), skewness.asinh() / 2]))
        facet_statistics = torch.stack([self.words.weights, self.words.reliabilities], dim=1)
        facet_statistics = facet_statistics.repeat_interleave(WORD_VARIANT_COUNT, 0)[: self.word_channel_count]
        return torch.cat([torch.stack(rows), F.pad(facet_statistics, (0, 0, 0, len(rows) - len(facet_statistics)))], 1)

    def _compute_descriptors(self, rows: Tensor) -> list[Tensor]:
        vector, layers, thumbnail = self.layout.unpack_rows(rows)
        return [vector, *layers.unbind(1), *(compute_pixel_descriptors(thumbnail) if thumbnail.numel() else ())]

    def encode_rows(self, rows: Tensor) -> Tensor:
        """Return encodings [n, sum(widths)] for `rows` [n, row width]."""
        chunks = (self._compute_descriptors(chunk.float()) for chunk in rows.split(CHUNK_ROWS))
        return torch.cat([self._encode_descriptors(descriptors) for descriptors in chunks])

    def _encode_descriptors(self, descriptors: list[Tensor]) -> Tensor:
        direction = self.words.direction.compute_descriptors(descriptors[0])
        projections = self.subspaces(descriptors, self.has_references)
        words = [self.words.encode_channels(descriptors[0], direction, projections[-1])] if self.has_text else []
        return torch.cat([*words, direction, *projections], dim=-1)

    def _compute_baselines(self, context: Tensor, within_context: Tensor, to_candidates: Tensor) -> Tensor:
        count = self.word_channel_count
        direction = score_direction_cosines(within_context[:, count], to_candidates[:, :, count])
        if not self.has_text:
            return F.pad(direction[:, None] / 4, (0, 0, 0, 1))
        variant = slice(
            TRAINED_VARIANT_INDEX if self.has_references else 0, count, count // len(self.words.word_counts)
        )
        weights = self.words.compute_query_weights(context)
        facets = score_facet_cosines(weights, within_context[:, variant], to_candidates[:, :, variant], direction)
        return torch.stack([direction / 4, facets], dim=1)

    def forward(self, context: Tensor, candidates: Tensor) -> Evidence:
        """Compare the encodings of A, B and C [b, 3, ·] with each other and with `candidates` [b, k, ·] or [k, ·]."""
        within_context = self.segments.compare_context(context)
        to_candidates = self.segments.compare_candidates(context, candidates)
        baselines = self._compute_baselines(context, within_context, to_candidates)
        if self.has_references:
            statistics = self.statistics[: len(self.identities)].expand(len(context), -1, -1)
        else:
            # The range of uncentred cosines depends on the backbone, so distances are taken relative to the context's.
            scales = (1 - within_context).mean(-1, keepdim=True).clamp(min=MIN_DISTANCE)
            within_context = 2 * torch.exp2((within_context - 1) / scales) - 1
            to_candidates = 2 * torch.exp2((to_candidates - 1) / scales[:, None]) - 1
            is_absolute = (self.identities[:, 0] == Source.WORDS) | (self.identities[:, 0] == Source.PIXELS)
            statistics = F.pad(is_absolute[:, None] * (4 * scales).log() / 2, (0, STATISTIC_COUNT - 1))
        return Evidence(within_context, to_candidates, baselines, statistics, self.identities)
