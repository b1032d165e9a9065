import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision import transforms

import vasr

TRANSFORM = transforms.Compose([transforms.Grayscale(), transforms.Resize((12, 10)), transforms.ToTensor()])


class Projection(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.sign = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(120, 16)), 1

    def forward(self, images):
        return self.sign * self.layers(images)


def test_vectors_follow_the_weights_the_code_and_the_transform(photo_dataset, tmp_path):
    directory, module = photo_dataset / "images/cat/plain", Projection()

    def count_embedded(transform=TRANSFORM):
        result = vasr.embed(directory, backbone=vasr.Backbone(module, transform), export=tmp_path / "vectors.npz")
        assert module.training
        stored = np.load(tmp_path / "vectors.npz")
        inputs = torch.stack([transform(Image.open(directory / name).convert("RGB")) for name in stored["names"]])
        np.testing.assert_allclose(stored["vectors"], module.eval()(inputs).detach(), atol=1e-3)
        module.train()
        return result.embedded

    assert [count_embedded(), count_embedded()] == [10, 0]
    module.layers[2].bias.data += 1
    assert count_embedded() == 10
    module.sign = -1
    assert count_embedded() == 10
    assert count_embedded(lambda image: 1 - TRANSFORM(image)) == 10


def test_module_serves_the_default_reasoner_and_runs(photo_dataset, tmp_path):
    backbone = vasr.Backbone(Projection(), TRANSFORM, "mine")
    trained = vasr.train(photo_dataset, reasoner="concat", max_steps=1, backbone=backbone, out=tmp_path / "run")
    assert trained.default_dev_accuracy > 0.25
    assert vasr.eval(photo_dataset, run=tmp_path / "run", split="dev").accuracy == trained.dev_accuracy
    with pytest.raises(vasr.UserError, match="is a Python object"):
        vasr.eval(photo_dataset, run=tmp_path / "run")
    with pytest.raises(vasr.UserError, match="differ in weights"):
        vasr.eval(photo_dataset, run=tmp_path / "run", backbone=vasr.Backbone(Projection(), TRANSFORM, "mine"))


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        (Projection(), r"vasr\.Backbone\(module, transform\)"),
        (vasr.Backbone(Projection(), transforms.Compose([transforms.RandomCrop(99), TRANSFORM])), "is random"),
        (vasr.Backbone(Projection(), transforms.ToTensor()), "Add a crop"),
        (vasr.Backbone(Projection(), transforms.Resize((12, 10))), "returns Image, expected a tensor"),
    ],
)
def test_unusable_module_is_refused(photo_dataset, backbone, message):
    with pytest.raises(vasr.UserError, match=message):
        vasr.embed(photo_dataset / "images/cat/plain", backbone=backbone)
