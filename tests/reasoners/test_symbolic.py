"""The reasoners on symbols, and the metrics of their token sequences."""

import random

import pytest
import torch
import torch.nn.functional as F

from reasoners.symbolic.symbols import ATTRIBUTES, SLOT, compute_edit_distance, compute_text_metrics, tokenize_cells
from tests.reasoners.cases import make_case


def test_edit_distance_matches_dynamic_programming():
    def compute_levenshtein(first, second):
        row = list(range(len(second) + 1))
        for i, x in enumerate(first, 1):
            previous, row = row, [i]
            for j, y in enumerate(second, 1):
                row.append(min(previous[j] + 1, row[-1] + 1, previous[j - 1] + (x != y)))
        return row[-1]

    rng = random.Random(0)
    cells = torch.zeros(2, 200, 4, 5, dtype=torch.long)
    for cell in cells.flatten(0, 1):
        for entity in cell[: rng.randint(0, 4)]:
            entity.copy_(torch.tensor([rng.randint(1, 2) for _ in range(5)]))
    texts = [[[word for word in text if word >= 0] for text in tokenize_cells(side)[0].tolist()] for side in cells]
    assert compute_edit_distance(*cells).tolist() == list(map(compute_levenshtein, *texts))


def test_text_metrics():
    reference = torch.tensor([[[1, 3, 3, 5, 7], [2, 3, 3, 5, 7]]])
    generated = torch.tensor([[[1, 3, 4, 5, 7], [0, 0, 0, 0, 0]]])
    assert compute_text_metrics(generated, reference)[0].tolist() == pytest.approx([4 / 10, 2 * 4 / 15, 6 / 10])


def test_cached_decoding_matches_full_pass():
    model, batch = make_case("seq2seq", "symbols", "raven")
    generated = model.eval().predict_symbols(batch.context)
    assert generated[:, 1:, SLOT].any()
    for context, text in zip(batch.context, generated, strict=True):
        shifted = F.pad(text, (0, 0, 1, -1))
        logits = model.decode_entities(
            shifted[None], 0, [None] * len(model.decoder), *model.encode_context(context[None])
        )
        predicted = torch.stack([field[0].argmax(-1) for field in logits], -1)
        is_entity = text[:, SLOT] > 0
        assert torch.equal(predicted[is_entity], text[is_entity])


def test_induction_is_invariant_to_attribute_order():
    model, batch = make_case("induction", "symbols", "raven")
    torch.nn.init.normal_(model.trust[-1].weight)
    cells = torch.cat([batch.context, batch.candidates], dim=1)
    expected = model(*cells.split(8, dim=1))
    assert expected.std(1).max() > 0
    cells[..., ATTRIBUTES] = cells[..., ATTRIBUTES].roll(1, -1)
    torch.testing.assert_close(model(*cells.split(8, dim=1)), expected)
