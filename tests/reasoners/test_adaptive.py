"""`adaptive` with its shipped weights, on rows that the tests generate."""

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image

from embeddings.backbones.descriptors import DescriptorRecorder, make_thumbnails
from embeddings.backbones.spec import LAYER_COUNT, LAYER_WIDTH, THUMBNAIL_SIDE
from reasoners.adaptive.layout import DescriptorLayout, DescriptorTask
from reasoners.adaptive.model import SCORER_WEIGHTS, Adaptive
from scripts.scorer.rendering import build_head, render_scene
from scripts.scorer.simulation import apply_affine
from scripts.scorer.training import TrainingConfig, build_episodes, train_scorer

FULL_LAYOUT = DescriptorLayout(48, LAYER_COUNT, LAYER_WIDTH, THUMBNAIL_SIDE)
LAYOUTS = {"vit": FULL_LAYOUT, "cnn": DescriptorLayout(48, 0, 0, THUMBNAIL_SIDE), "imported": DescriptorLayout(3)}
CODES = np.array(list(np.ndindex(6, 6, 2)))[:, :2]  # two images for each pair of labels


def create_reasoner(layout, has_text=False, facets=None):
    reasoner = Adaptive(DescriptorTask(2, 2, 4, "vectors", (sum(layout.sizes),), descriptors=layout), facets)
    if has_text:
        reasoner.observe_text(torch.randn(len(reasoner.phrases()), layout.vector_width))
    return reasoner


def generate_rows(layout):
    """Return a row for each of CODES. The pooled vector shows only the first label; the rest shows both."""
    torch.manual_seed(0)
    first, second = (torch.randn(6, sum(layout.sizes))[labels] for labels in CODES.T)
    second[:, : layout.vector_width] = 0
    return (0.5 + 0.1 * (first + second + 0.3 * torch.randn_like(first))).clamp(0, 1)


def test_weights_are_under_200_kb():
    assert len(SCORER_WEIGHTS.read_bytes()) < 200_000
    assert not create_reasoner(FULL_LAYOUT).trainable


@pytest.mark.parametrize("reference_count", [0, 72])
def test_follows_a_change_that_the_pooled_vector_lacks(reference_count):
    rows, reasoner = generate_rows(FULL_LAYOUT), create_reasoner(FULL_LAYOUT)
    reasoner.observe(rows[:reference_count])
    gallery = reasoner.precompute_cells(rows)
    contexts = torch.tensor([[0, 2 * second, 12 * first] for first in range(1, 6) for second in range(1, 6)])
    scores = reasoner.score_gallery(gallery[contexts], gallery).scatter(1, contexts, -torch.inf)
    expected = np.column_stack([CODES[contexts[:, 2], 0], CODES[contexts[:, 1], 1]])
    assert (CODES[scores.argmax(1)] == expected).all(1).mean() >= 0.9


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("has_text", [False, True])
@pytest.mark.parametrize("reference_count", [5, 40])
def test_score_is_independent_of_other_candidates_and_survives_reload(layout, has_text, reference_count):
    facets = {"sleeves": ["short", "long"]}
    rows, reasoner = generate_rows(layout), create_reasoner(layout, has_text, facets)
    reasoner.observe(rows[:reference_count])
    gallery = reasoner.precompute_cells(rows)
    expected = reasoner.score_gallery(gallery[None, [0, 2, 12]], gallery)
    reloaded = create_reasoner(layout, facets=facets)
    reloaded.load_state_dict(reasoner.state_dict())
    scores = reloaded(rows[None, [0, 2, 12]], rows[None, [14, 50]])
    torch.testing.assert_close(scores, expected[:, [14, 50]], atol=0.01, rtol=0.01)


@pytest.mark.parametrize("reference_count", [0, 40])
def test_blank_images_give_finite_scores(reference_count):
    rows, reasoner = torch.ones(40, sum(FULL_LAYOUT.sizes)), create_reasoner(FULL_LAYOUT, has_text=True)
    reasoner.observe(rows[:reference_count])
    assert reasoner(rows[None, :3], rows[None, :4]).isfinite().all()


def test_gate_selects_edits_but_not_other_exposures():
    def render_head(identity, smile=0, light=(0.3, 0.5, 1)):
        return render_scene(build_head(identity, smile, smile), np.ones(3), (20, 0), light).resize((224, 224))

    original = render_head(1)
    second_images = [
        original.transpose(Image.Transpose.ROTATE_90),
        apply_affine(original, angle=40),
        apply_affine(render_head(1, smile=1), shift=(0.01, 0.01)),
        render_head(1, light=(-1, 0, 0.3)),
        render_head(2),
    ]
    pixels = torch.from_numpy(np.stack([[original, second, original] for second in second_images]))
    context = F.pad(make_thumbnails(pixels.flatten(0, 1)), (48, 0)).unflatten(0, (-1, 3))
    assert create_reasoner(LAYOUTS["cnn"]).select_edit_queries(context).tolist() == [True, True, False, False, False]


@pytest.mark.parametrize("options", [{"depth": 2}, {"depth": 5, "class_token": False, "global_pool": "avg"}])
def test_recorder_keeps_the_pooled_vector_and_fills_the_layout(options):
    network = timm.models.VisionTransformer(32, 8, num_classes=0, embed_dim=48, num_heads=2, **options).eval()
    pixels = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)
    images = pixels.permute(0, 3, 1, 2) / 255
    expected = network(images)
    recorder = DescriptorRecorder(network.blocks)
    descriptors = FULL_LAYOUT.unpack_rows(recorder.build_rows(network(images), pixels))
    assert torch.equal(descriptors.vector, expected)
    torch.testing.assert_close(descriptors.thumbnail, images)
    assert (descriptors.layers[0] != descriptors.layers[1]).any(-1).all()


def test_training_lowers_the_loss():
    episodes = build_episodes(generate_rows(FULL_LAYOUT), CODES, FULL_LAYOUT, None, 1, np.random.default_rng(0))
    losses = []
    train_scorer(episodes, TrainingConfig(steps=40), losses.append)
    assert np.median(losses[-10:]) < np.median(losses[:10]) / 2
