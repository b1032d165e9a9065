"""The contract of every registered reasoner, on every grid and cell type that it supports."""

import pytest
import torch

from reasoners.ops import chunks
from tests.reasoners.cases import CASES, build_model, make_case

SLOW = {(name, "pixels") for name in ("pong", "copinet", "dcnet", "scl", "relbase", "predrnet", "drnet")}


@pytest.fixture(
    params=[pytest.param(case, marks=[pytest.mark.slow] if case[:2] in SLOW else []) for case in CASES], ids="-".join
)
def case(request):
    """The reasoner's name, the reasoner and a batch."""
    with chunks.set_compilation(False):
        yield request.param[0], *make_case(*request.param, batch_size=2 if request.param[:2] in SLOW else 4)


def test_scores_are_independent_of_batch_and_candidate_order(case):
    _, model, (context, candidates, *_) = case
    scores = model.eval()(context, candidates)
    assert scores.shape == candidates.shape[:2]
    assert scores.isfinite().all()
    torch.testing.assert_close(model(context[1:2], candidates[1:2]), scores[1:2], atol=1e-4, rtol=1e-4)

    rolled_scores = model(context, candidates.roll(1, 1))
    assert torch.allclose(rolled_scores, scores.roll(1, 1), atol=1e-4, rtol=1e-4) != model.positional
    if not model.positional:
        assert model(context, candidates[:, :3]).shape == (len(context), 3)


@torch.no_grad()
def test_precomputed_scores_equal_direct_scores(case):
    _, model, (context, candidates, *_) = case
    expected = model.eval().score_independently(context, candidates)
    precomputed = [model.precompute_cells(x.flatten(0, 1)).unflatten(0, x.shape[:2]) for x in (context, candidates)]
    torch.testing.assert_close(model.score_precomputed(*precomputed), expected, atol=1e-5, rtol=1e-5)
    if model.task.cell == "vectors" and not model.positional:
        expected = model.score_independently(context, candidates[0].expand_as(candidates))
        gallery_scores = model.score_gallery(precomputed[0], precomputed[1][0])
        torch.testing.assert_close(gallery_scores, expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_state_dict_restores_scores(case):
    name, model, batch = case
    model.loss(batch)  # updates the running statistics
    restored = build_model(name, model.task)
    restored.load_state_dict(model.state_dict())
    assert torch.equal(restored.eval()(*batch[:2]), model.eval()(*batch[:2]))


def test_training_reaches_every_parameter_and_lowers_loss(case):
    _, model, batch = case

    def compute_loss():
        torch.manual_seed(1)
        return model.loss(batch)

    loss = initial_loss = compute_loss()
    assert loss.requires_grad == model.trainable
    if not model.trainable:
        return
    optimizer = torch.optim.Adam(model.parameters(), 3e-4)
    for _ in range(3):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if (loss := compute_loss()) < initial_loss:
            break
    assert all(p.grad is not None for p in model.parameters())  # distributed training requires it
    assert loss < initial_loss


def test_loss_is_finite_under_bf16(case):
    _, model, batch = case
    with torch.autocast("cpu", torch.bfloat16):
        assert model.loss(batch).isfinite()
