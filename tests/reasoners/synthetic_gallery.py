"""Image vectors that are noisy sums of word vectors, so that every image's true words are known."""

from itertools import product

import torch
import torch.nn.functional as F

from reasoners.vector.facet_encoder import FacetEncoder

WIDTH = 128
FACETS = {
    "object": ["dog", "car", "hat", "lamp", "cup"],
    "colour": ["black", "red", "blue", "green"],
    "sleeves": ["short sleeves", "long sleeves"],
}
ABSENT_WORD = "on fire"


class SyntheticGallery:
    def __init__(self, noise=0.005, copy_count=2):
        torch.manual_seed(0)
        words = [ABSENT_WORD, *(word for words in FACETS.values() for word in words)]
        self.mean, *axes = torch.linalg.qr(torch.randn(WIDTH, WIDTH)).Q[: len(words) + 1]
        self.word_vectors = dict(zip(words, axes, strict=True))
        self.noise = noise
        self.labels = list(product(*FACETS.values())) * copy_count
        self.vectors = torch.stack([self.make_image(*labels) for labels in self.labels])

    def make_image(self, *words):
        signal = sum(self.word_vectors[word] for word in words)
        return F.normalize(self.mean + 0.08 * signal + self.noise * torch.randn(WIDTH), dim=0)

    def embed_facets(self, names):
        return {name: torch.stack([self.word_vectors[word] for word in FACETS[name]]) for name in names}

    def make_encoder(self, general=("object", "colour"), user=(), references=None):
        references = self.vectors if references is None else references
        return FacetEncoder(self.embed_facets(general), references, self.embed_facets(user))
