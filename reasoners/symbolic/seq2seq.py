"""`seq2seq`: an encoder-decoder transformer that generates the missing panel's tokens.

It selects the candidate with the smallest edit distance to them. An entity's five tokens share one position, which
shortens sequences fivefold: their embeddings are summed, and five heads predict them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reasoners.base import Batch, IncompatibleReasonerError, Reasoner, Recipe, Task, check_positive_options
from reasoners.ops.kernels import Linear
from reasoners.symbolic.symbols import SLOT, TEXT, VALUES, get_max_length, score_by_edit_distance
from reasoners.symbolic.transformer import HEADS, DecoderLayer, EncoderLayer, KeyValue

EMBEDDING_STD = 0.3
BUCKET_BOUNDARIES = (8, 16, 40)  # entity counts at which a batch is split, to reduce padding


class Seq2Seq(Reasoner):
    """A transformer of model dimension `width`, with `encoders` encoder layers and `decoders` decoder layers."""

    reads = ("symbols",)
    grid = (3, 3)
    predicts_symbols = True
    offsets: Tensor
    recipe = Recipe(epochs=14, batch_size=128, learning_rate=2e-3, weight_decay=0.05, schedule="cosine", clip=1.0)

    def __init__(self, task: Task, width: int = 128, encoders: int = 1, decoders: int = 3) -> None:
        super().__init__(task)
        if width < HEADS or width % HEADS:
            raise IncompatibleReasonerError(f"option width must be a positive multiple of {HEADS}, got {width}")
        check_positive_options(encoders=encoders, decoders=decoders)
        self.max_entities = task.shape[0]
        # A position is a panel, an entity's index in that panel, and that panel's length.
        sizes = (*VALUES, task.panels, self.max_entities + 1, self.max_entities + 1)
        self.register_buffer("offsets", torch.tensor((0, *sizes[:-1])).cumsum(0), persistent=False)
        self.embedding = Linear(sum(sizes), width, bias=False)
        nn.init.normal_(self.embedding.weight, std=EMBEDDING_STD)
        self.encoder = nn.ModuleList(EncoderLayer(width) for _ in range(encoders))
        self.decoder = nn.ModuleList(DecoderLayer(width) for _ in range(decoders))
        self.encoded = nn.LayerNorm(width)
        self.decoded = nn.LayerNorm(width)
        self.heads = Linear(width, sum(VALUES))

    def embed_entities(
        self, entities: Tensor, panel: Tensor | int, index: Tensor | int, length: Tensor | int
    ) -> Tensor:
        """Return embeddings [..., width], as a multi-hot matrix product, whose gradient is fast on any device.

        Args:
            entities: Tokens [..., 5].
            panel: Each entity's panel index.
            index: Each entity's index within its panel.
            length: The entity count of each entity's panel.
        """
        zeros = torch.zeros_like(entities[..., 0])
        position = torch.stack([zeros + part for part in (panel, index, length)], dim=-1)
        tokens = torch.cat([entities, position], dim=-1) + self.offsets
        multi_hot = torch.zeros(*zeros.shape, self.embedding.in_features, device=zeros.device)
        return self.embedding(multi_hot.scatter_(-1, tokens, 1.0))

    def encode_context(self, context: Tensor) -> tuple[list[KeyValue], Tensor]:
        """Return each decoder layer's keys and values for `context` [b, 8, entities, 8], and their padding mask."""
        present = context[..., SLOT] > 0
        # Move all entities to the front of one sequence, so that the padding can be truncated.
        is_entity, order = present.flatten(1).int().sort(dim=1, descending=True, stable=True)
        length = get_max_length(is_entity.sum(1), is_entity.shape[1])
        mask = is_entity[:, None, None, :length].bool()
        order = order[:, :length]
        entities = context[..., TEXT].flatten(1, 2).long().gather(1, order[..., None].expand(-1, -1, len(VALUES)))
        panel = order // self.max_entities
        x = self.embed_entities(entities, panel, order % self.max_entities, present.sum(2).gather(1, panel))
        for layer in self.encoder:
            x = layer(x, mask)
        x = self.encoded(x)
        return [layer.cross.compute_keys_and_values(x) for layer in self.decoder], mask  # type: ignore[operator, union-attr]

    def decode_entities(
        self, previous: Tensor, start: int, pasts: list[KeyValue | None], memories: list[KeyValue], mask: Tensor
    ) -> tuple[Tensor, ...]:
        """Return the logits [b, n, values] of each of the next entity's five tokens.

        Args:
            previous: The decoder's input entities [b, n, 5].
            start: The position of the first of them.
            pasts: Each layer's self-attention cache. Updated in place.
            memories: Each layer's cross-attention keys and values, from `encode_context`.
            mask: The padding mask of `memories`.
        """
        x = self.embed_entities(
            previous, self.task.panels - 1, start + torch.arange(previous.shape[1], device=previous.device), 0
        )
        for i, layer in enumerate(self.decoder):
            x, pasts[i] = layer(x, pasts[i], memories[i], mask)
        return self.heads(self.decoded(x)).split(list(VALUES), dim=-1)

    def group_by_length(self, context: Tensor) -> list[Tensor]:
        """Return the batch's row indices in buckets of similar entity count. A GPU gets one bucket."""
        if context.device.type != "cpu":
            return [torch.arange(len(context), device=context.device)]
        lengths = (context[..., SLOT] > 0).sum((1, 2))
        group = torch.bucketize(lengths, torch.tensor(BUCKET_BOUNDARIES, device=context.device))
        return [torch.nonzero(group == bucket)[:, 0] for bucket in group.unique()]

    @torch.no_grad()
    def predict_symbols(self, context: Tensor) -> Tensor:
        """Return the missing panels [b, entities, 5], by greedy decoding."""
        predicted = torch.zeros(len(context), self.max_entities, len(VALUES), dtype=torch.long, device=context.device)
        for rows in self.group_by_length(context):
            memories, mask = self.encode_context(context[rows])
            pasts: list[KeyValue | None] = [None] * len(self.decoder)
            entity = predicted[rows, :1]
            unfinished = torch.ones_like(rows, dtype=torch.bool)
            for step in range(self.max_entities):
                logits = self.decode_entities(entity, step, pasts, memories, mask)
                entity = torch.stack([field.argmax(-1) for field in logits], dim=-1)
                unfinished &= entity[:, 0, SLOT] > 0
                if context.device.type == "cpu" and not unfinished.any():
                    break
                predicted[rows, step] = entity[:, 0] * unfinished[:, None]
        return predicted

    def forward(self, context: Tensor, candidates: Tensor) -> Tensor:
        return score_by_edit_distance(self.predict_symbols(context), candidates)

    def loss(self, batch: Batch) -> Tensor:
        problems = torch.arange(len(batch.answer), device=batch.answer.device)
        grid = torch.cat([batch.context, batch.candidates[problems, batch.answer, None]], dim=1).unflatten(1, (3, 3))
        # Augment by shuffling the rows: rules apply to each row, so the result is a valid matrix.
        grid = grid[problems[:, None], torch.rand(len(grid), 3, device=grid.device).argsort(1)].flatten(1, 2)
        total = grid.new_zeros((), dtype=torch.float32)
        for rows in self.group_by_length(grid[:, :-1]):
            target = F.pad(grid[rows, -1, :, TEXT].long(), (0, 0, 1, 1))  # start and end positions
            lengths = (target[..., SLOT] > 0).sum(1, keepdim=True)
            target = target[:, : get_max_length(lengths, self.max_entities) + 2]
            logits = self.decode_entities(
                target[:, :-1], 0, [None] * len(self.decoder), *self.encode_context(grid[rows, :-1])
            )
            steps = torch.arange(target.shape[1] - 1, device=grid.device)
            for field, field_logits in enumerate(logits):
                counted = steps <= lengths if field == SLOT else steps < lengths  # only the slot token marks the end
                losses = F.cross_entropy(field_logits.flatten(0, 1), target[:, 1:, field].flatten(), reduction="none")
                # Dividing by √length weights long panels more, without letting their noise dominate.
                total = total + (losses.view_as(counted) * counted / lengths.sqrt()).sum()
        return total / len(grid)
