"""Corrections as verdicts on answers, and as offsets of cells."""

import pytest
import torch
import torch.nn.functional as F

from reasoners.vector.direction import compute_direction_scores
from reasoners.vector.feedback import (
    ANALOGY_CONSTRAINT,
    Correction,
    CorrectionIndex,
    FacetDecoder,
    compute_cell_offsets,
    solve_constraints,
)
from tests.reasoners.synthetic_gallery import SyntheticGallery


def test_latest_verdict_holds_for_both_orders_of_b_and_c():
    index = CorrectionIndex([Correction(*"abcx", True), Correction(*"abcd", True), Correction(*"acbx", False)])
    assert index.get_verdicts(*"abc") == index.get_verdicts(*"acb") == {"x": False, "d": True}
    assert index.get_verdicts(*"bac") == {}
    images, analogies = index.list_confirmed_analogies()
    assert [[images[i] for i in row] for row in analogies] == [list("abcd")]


def test_rejections_alone_give_no_offsets():
    gallery = SyntheticGallery()
    images, analogies = CorrectionIndex([Correction(*"abcx", False)]).list_confirmed_analogies()
    cells = gallery.vectors[: len(images)]
    facet_offsets = FacetDecoder(gallery.make_encoder(), gallery.vectors).compute_offsets(cells, analogies)
    assert compute_cell_offsets(cells, analogies, facet_offsets).shape == (0, gallery.vectors.shape[1])


@pytest.mark.parametrize("analogy_count", [1, 10, 200])
def test_conjugate_gradients_match_the_direct_solution(analogy_count):
    torch.manual_seed(0)
    values, analogies = torch.randn(30, 5), torch.randint(30, (analogy_count, 4))
    coefficients = torch.tensor(ANALOGY_CONSTRAINT)
    constraints = (coefficients @ F.one_hot(analogies, 30).float())[:, 0]
    expected = torch.linalg.solve(0.5 * torch.eye(30) + constraints.T @ constraints, 0.5 * values)
    torch.testing.assert_close(solve_constraints(values, analogies, coefficients, 0.5), expected, atol=1e-2, rtol=0)


@pytest.mark.parametrize("has_text_tower", [False, True])
def test_corrections_remove_a_fifth_of_the_errors_on_new_queries(has_text_tower):
    gallery = SyntheticGallery(noise=0.022)
    rows = {labels: row for row, labels in enumerate(gallery.labels)}
    analogies = []
    for a, d in torch.randint(len(gallery.labels), (600, 2)).tolist():
        first, last = gallery.labels[a], gallery.labels[d]
        if first[0] != last[0] and first[1] != last[1]:
            analogies.append([a, rows[first[0], *last[1:]], rows[last[0], *first[1:]], d])
    confirmed, new = torch.tensor(analogies[:50]), torch.tensor(analogies[50:])

    def count_errors(cells):
        cells = F.normalize(cells - cells.mean(0), dim=-1)
        firsts = compute_direction_scores(cells[new[:, :3]], cells).scatter(1, new[:, :3], -torch.inf).argmax(1)
        return sum(
            gallery.labels[first][:2] != gallery.labels[d][:2] for first, d in zip(firsts, new[:, 3], strict=True)
        )

    decoder = FacetDecoder(gallery.make_encoder(), gallery.vectors)
    facet_offsets = decoder.compute_offsets(gallery.vectors, confirmed) if has_text_tower else None
    offsets = compute_cell_offsets(gallery.vectors, confirmed, facet_offsets)
    assert count_errors(gallery.vectors + offsets) < 0.8 * count_errors(gallery.vectors)
    is_unmentioned = ~torch.isin(torch.arange(len(offsets)), confirmed)
    assert is_unmentioned.any()
    assert offsets[is_unmentioned].abs().max() < 1e-5
