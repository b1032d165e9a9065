import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import reasoners
from reasoners import Batch, Task
from reasoners.ops import chunks
from reasoners.pong.model import ABLATIONS
from tests.conftest import get_shared_path
from tests.reasoners.reference_pong import ReferencePixelPoNG, ReferencePoNG, convert_weight_key

HEADS = ("target.", "aggregate_rule.", "conditioned_rule.")


@pytest.fixture(autouse=True)
def compilation_in_slow_tests(request):
    with chunks.set_compilation(request.node.get_closest_marker("slow") is not None):
        yield


def run_eagerly(*blocks):
    """Disable compilation within `blocks`. They repeat the kernels of `block1`, which one test compiles."""
    for block in blocks:
        block.forward = chunks.set_compilation(False)(block.forward)


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def assert_matches_authors(file, task, inputs, parameters):
    reference = load_file(get_shared_path("pong") / file)
    model = reasoners.build_reasoner("pong", task)
    weights = {
        convert_weight_key(k): v.float() for k, v in reference.items() if not k.startswith(("input", "expected"))
    }
    model.load_state_dict(weights | {k: v for k, v in model.state_dict().items() if k.startswith(HEADS)})
    assert sum(p.numel() for name, p in model.named_parameters() if not name.startswith(HEADS)) == parameters

    cells = reference[inputs].split([task.panels - 1, task.candidates], dim=1)
    torch.testing.assert_close(model.eval().embed_candidates(*cells), reference["expected.z_eval"], atol=1e-4, rtol=0)
    z = model.train().embed_candidates(*cells)
    torch.testing.assert_close(z, reference["expected.z_train"], atol=1e-4, rtol=0)
    z.square().mean().backward()
    gradients = {k.removeprefix("expected.grad."): v for k, v in reference.items() if ".grad." in k}
    assert len(gradients) >= 2
    for name, expected in gradients.items():
        assert compute_relative_error(model.get_parameter(convert_weight_key(name)).grad, expected) < 1e-3, name


def test_vector_model_matches_authors_values():
    assert_matches_authors("vectors.safetensors", Task(2, 2, 4, "vectors", (1024,)), "input.vectors", 381_792)


def test_pixel_model_matches_authors_values():
    assert_matches_authors("pixels.safetensors", Task(3, 3, 8, "pixels", (80, 80), 40), "input.panels", 3_103_705)


def assert_matches_reference(model, reference_model, cells, dtype, tolerance):
    """Compare one training step from equal weights (z, all gradients, running statistics), then the eval scores."""
    for name, parameter in reference_model.named_parameters():
        if "bn" in name:
            parameter.data += 0.2 * torch.randn_like(parameter)
    weight_keys = {name: convert_weight_key(name) for name in reference_model.state_dict() if "num_batches" not in name}
    model.load_state_dict({key: reference_model.state_dict()[name] for name, key in weight_keys.items()})
    model, reference_model = model.to(dtype), reference_model.double()
    inputs, exact = ([c.to(t) if c.is_floating_point() else c for c in cells] for t in (dtype, torch.float64))
    z, expected = model.embed_candidates(*inputs), reference_model.embed_candidates(*exact)
    torch.testing.assert_close(z.double(), expected, atol=tolerance, rtol=0)
    direction = torch.randn_like(expected)
    (z * direction).sum().backward()
    (expected * direction).sum().backward()
    scale = torch.stack([p.grad.norm() for p in reference_model.parameters() if p.grad is not None]).median()
    for name, parameter in reference_model.named_parameters():
        if parameter.grad is not None:  # `scale` covers gradients that are zero up to rounding
            error = (model.get_parameter(weight_keys[name]).grad - parameter.grad).norm()
            assert error < 100 * tolerance * max(parameter.grad.norm(), scale), name
    for name, buffer in reference_model.named_buffers():
        if name in weight_keys:
            torch.testing.assert_close(
                model.get_buffer(weight_keys[name]).double(), buffer, atol=tolerance, rtol=tolerance
            )
    with torch.no_grad():
        torch.testing.assert_close(
            model.eval()(*inputs).double(), reference_model.eval()(*exact), atol=tolerance, rtol=0
        )


@pytest.mark.slow
def test_compiled_kernels_match_reference(monkeypatch):
    monkeypatch.setattr("reasoners.ops.group_conv.CHUNK_POSITIONS", 1 << 12)  # so that a small batch fills chunks
    torch.manual_seed(0)
    model = reasoners.build_reasoner("pong", Task(2, 2, 4, "vectors", (512,)))
    cells = torch.randn(32 + 3, 7, 512).split([3, 4], dim=1)  # the last three form a partial chunk
    run_eagerly(model.block2)
    assert_matches_reference(model, ReferencePoNG(), cells, torch.float32, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "k", "b", "dtype", "tolerance"), [(3, 8, 12, torch.float32, 2e-4), (2, 4, 3, torch.float64, 1e-8)]
)
def test_pixel_model_with_repeated_panels_matches_reference(rows, k, b, dtype, tolerance):
    torch.manual_seed(2)
    model = reasoners.build_reasoner("pong", Task(rows, 3, k, "pixels", (80, 80)))
    run_eagerly(model.block1, model.block2)
    panels = rows * 3 - 1 + k
    distinct_panels = torch.randint(256, (b * panels * 2 // 3, 80, 80), dtype=torch.uint8)
    cells = distinct_panels[torch.randint(len(distinct_panels), (b, panels))].split([panels - k, k], dim=1)
    assert_matches_reference(model, ReferencePixelPoNG(rows), cells, dtype, tolerance)


@pytest.mark.parametrize(
    ("rows", "columns", "k", "width"),
    [(2, 2, 5, 37), (2, 3, 4, 100), pytest.param(3, 3, 8, 825, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("ablation", ["none", "no-p1-p2", "no-p3-p4", "no-tcn"])
def test_grid_and_ablation_match_reference(rows, columns, k, width, ablation):
    torch.manual_seed(1)
    task = Task(rows, columns, k, "vectors", (width,))
    architecture = ABLATIONS[ablation]
    cells = torch.randn(3, task.panels - 1 + k, width).split([task.panels - 1, k], dim=1)
    model = reasoners.build_reasoner("pong", task, {"ablation": ablation})
    assert_matches_reference(
        model, ReferencePoNG(task.panels, architecture.pathways, architecture.tcn), cells, torch.float64, 1e-8
    )


@pytest.mark.parametrize(
    ("ablation", "beta", "gamma"), [("none", 25, 5), ("no-beta", 0, 5), ("no-gamma", 25, 0), ("union", 0, 0)]
)
def test_loss_weights_rule_heads(ablation, beta, gamma):
    model = reasoners.build_reasoner("pong", Task(3, 3, 8, "vectors", (64,), rules=40), {"ablation": ablation}).eval()
    batch = Batch(torch.randn(2, 8, 64), torch.randn(2, 8, 64), torch.tensor([1, 7]), torch.rand(2, 40).round())
    loss = model.loss(batch)
    scores = model(*batch[:2])
    z = model.embed_candidates(*batch[:2])
    expected = F.cross_entropy(scores, batch.answer)
    if beta:
        expected += beta * F.binary_cross_entropy(model.aggregate_rule(z.sum(1)).sigmoid(), batch.rules)
    if gamma:
        mixed = (model.conditioned_rule(z) * scores.softmax(1)[..., None]).sum(1)
        expected += gamma * F.binary_cross_entropy(mixed.sigmoid(), batch.rules)
    torch.testing.assert_close(loss, expected)


def test_constant_input_gives_finite_gradients():
    model = reasoners.build_reasoner("pong", Task(2, 2, 4, "vectors", (64,)))
    for name, parameter in model.named_parameters():
        if name.endswith("conv.bias"):
            parameter.data.zero_()
    model(torch.zeros(2, 3, 64), torch.zeros(2, 4, 64)).sum().backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.slow
def test_training_without_compiler(tmp_path):
    program = (
        "import torch, reasoners; m = reasoners.build_reasoner('pong', reasoners.Task(2, 2, 4, 'vectors', (512,)));"
        "m(torch.randn(64, 3, 512), torch.randn(64, 4, 512)).square().sum().backward();"
        "assert m.block0.p3[0].conv.weight.grad.norm() > 0"
    )
    environment = os.environ | {"CXX": "no-such-compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Running without torch.compile" in done.stderr
