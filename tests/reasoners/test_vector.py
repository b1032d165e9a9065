"""The reasoners on pooled vectors."""

import pytest
import torch
import torch.nn.functional as F

import reasoners
from tests.reasoners.cases import make_case


def test_zero_shot_formulas():
    a, b, c = torch.eye(48)[:3]
    context, candidates = torch.stack([a, b, c])[None], torch.stack([a, b, c, 5 * (c + b - a)])[None]
    best = {
        n: make_case(n)[0](context, candidates).argmax().item()
        for n in ("arithmetic", "nearest-b", "nearest-c", "farthest-a")
    }
    assert best == {"arithmetic": 3, "nearest-b": 1, "nearest-c": 2, "farthest-a": 3}


@pytest.mark.parametrize("name", ["concat", "supervised-arithmetic"])
def test_supervised_baselines_match_reference(name):
    model, (context, candidates, *_) = make_case(name)
    pairs = model.pairs
    for parameter in pairs.norm.parameters():
        parameter.data += torch.randn_like(parameter)
    a, b, c = context.unbind(1)
    query = [a, b, c] if name == "concat" else [c + b - a]
    weight = torch.cat(list(pairs.weights), dim=1)
    pair_features = [
        F.linear(pairs.norm(torch.cat([*query, d], 1)), weight, pairs.bias).relu() for d in candidates.unbind(1)
    ]
    torch.testing.assert_close(model(context, candidates), model.classifier(torch.cat(pair_features, 1)))


def test_candidates_only_ignores_context():
    model, (context, candidates, *_) = make_case("candidates-only")
    assert torch.equal(model(context, candidates), model(context * torch.nan, candidates))


@pytest.mark.parametrize(("name", "options"), [("direction", {}), ("relation", {}), ("relation", {"see": "bc"})])
@torch.no_grad()
def test_precomputed_scores_with_query_in_gallery(name, options):
    torch.manual_seed(0)
    model = reasoners.build_reasoner(name, reasoners.Task(2, 2, 4, "vectors", (300,)), options).eval()
    gallery = torch.randn(2100, 300)  # large enough that the gallery and the queries span several chunks
    model.observe(gallery[:500])
    rows = torch.randint(len(gallery), (12, 200))
    context = gallery[rows[:, :3]]
    # One image at a time rounds differently from the whole gallery at once.
    precomputed = torch.stack([model.precompute_cells(image[None])[0] for image in context.flatten(0, 1)])
    scores = model.score_precomputed(precomputed.unflatten(0, (-1, 3)), model.precompute_cells(gallery)[rows])
    torch.testing.assert_close(scores, model.score_independently(context, gallery[rows]), atol=1e-5, rtol=1e-5)
