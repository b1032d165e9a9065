"""`facets` on sums of word vectors, for which the correct answer is known."""

import pytest
import torch

import reasoners
from embeddings.runtime.hashing import compute_fingerprint
from reasoners import Task
from reasoners.vector.vocabulary import GENERAL_FACETS
from reasoners.vector.words import TEMPLATES

WIDTH = 512
COLOURS, OBJECTS = ["black", "red", "blue", "green"], ["dog", "car", "hat", "lamp"]


def build_model(has_references, **options):
    """Return the reasoner, and a function from an object and a colour to an image's vector."""
    torch.manual_seed(0)
    model = reasoners.build_reasoner("facets", Task(2, 2, 4, "vectors", (WIDTH,)), options).eval()
    words = [(facet, word) for facet, facet_words in model.vocabulary.items() for word in facet_words]
    vectors = torch.nn.functional.normalize(torch.randn(len(words), WIDTH), dim=-1)
    model.observe_text(vectors.repeat_interleave(len(TEMPLATES), 0))
    word_vectors, common = dict(zip(words, vectors, strict=True)), torch.linalg.svd(vectors).Vh[-1]

    def make_vector(object_name, colour):
        signal = word_vectors["object", object_name] + word_vectors["colour", colour]
        return common + 0.08 * signal + 0.005 * torch.randn(WIDTH)

    if has_references:
        model.observe(
            torch.stack([make_vector(object_name, colour) for object_name in OBJECTS for colour in COLOURS * 4])
        )
    return model, make_vector


@pytest.mark.parametrize("has_references", [True, False])
@pytest.mark.parametrize("user_facets", [{}, {"colour": COLOURS}, {"colour": COLOURS, "object": OBJECTS}])
def test_answer_in_both_readings(has_references, user_facets):
    model, make_vector = build_model(has_references, facets=user_facets)
    labels = [(object_name, colour) for object_name in OBJECTS for colour in COLOURS]
    gallery = torch.stack([make_vector(*pair) for pair in labels])[None]
    context = torch.stack([make_vector("dog", "black"), make_vector("dog", "red"), make_vector("hat", "black")])[None]
    assert labels[model(context, gallery).argmax()] == ("hat", "red")

    swapped = context[:, [0, 2, 1]]
    assert labels[model(swapped, gallery).argmax()] == ("hat", "red")


def test_uninformative_facets_get_low_weight():
    model, _ = build_model(has_references=True)
    weights = dict(zip(model.vocabulary, model.weights.tolist(), strict=True))
    assert min(weights.pop("object"), weights.pop("colour")) > 0.9
    assert max(weights.values()) < 0.1


def test_general_facets_match_stored_runs():
    assert compute_fingerprint(list(GENERAL_FACETS.items())) == "491e758a4cb6017baa1f7a9bd98e3512"
