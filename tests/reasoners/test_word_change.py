"""`WordChange` and `Explainer` on vectors whose true words are known."""

from itertools import combinations

import pytest
import torch

from reasoners.vector.facet_encoder import FacetEncoder
from reasoners.vector.reasons import CHANGE_KEY, Explainer
from reasoners.vector.taxonomy import list_terms
from reasoners.vector.vocabulary import GENERAL_FACETS
from reasoners.vector.word_change import WordChange
from tests.reasoners.synthetic_gallery import ABSENT_WORD, FACETS, SyntheticGallery

C_WORDS = ("hat", "black", "short sleeves")


@pytest.fixture
def gallery():
    return SyntheticGallery()


def compute_matches(gallery, encoder, text, candidates):
    change = WordChange(encoder, gallery.word_vectors[text])
    return change.score_candidates(gallery.make_image(*C_WORDS)[None], candidates)[0].exp()


@pytest.mark.parametrize("is_in_vocabulary", [True, False])
@pytest.mark.parametrize(("facet", "text"), [("object", "car"), ("colour", "red"), ("sleeves", "long sleeves")])
def test_only_the_named_attribute_changes_with_or_without_its_facet(gallery, facet, text, is_in_vocabulary):
    encoder = gallery.make_encoder([name for name in FACETS if is_in_vocabulary or name != facet])
    expected = tuple(text if name == facet else word for name, word in zip(FACETS, C_WORDS, strict=True))
    assert gallery.labels[compute_matches(gallery, encoder, text, gallery.vectors).argmax()] == expected


def test_keeping_an_attribute_without_a_facet_raises_the_match(gallery):
    encoder = gallery.make_encoder(["colour"])
    gallery.noise = 0
    candidates = torch.stack([gallery.make_image(word, "red", "short sleeves") for word in FACETS["object"]])
    assert FACETS["object"][compute_matches(gallery, encoder, "red", candidates).argmax()] == "hat"


def test_match_is_low_without_a_right_answer(gallery):
    encoder = gallery.make_encoder()
    matches = compute_matches(gallery, encoder, "red", gallery.vectors)
    is_red_hat = torch.tensor([labels[:2] == ("hat", "red") for labels in gallery.labels])
    assert matches[is_red_hat].max() > 0.8
    assert matches[~is_red_hat].max() < 0.5
    assert compute_matches(gallery, encoder, ABSENT_WORD, gallery.vectors).max() < 0.5


def test_user_facet_adds_a_constraint_and_keeps_the_general_ones(gallery):
    labels = [("hat", "red", "short sleeves"), ("hat", "red", "long sleeves"), ("car", "red", "short sleeves")]
    candidates = torch.stack([gallery.make_image(*words) for words in labels])
    before = compute_matches(gallery, gallery.make_encoder(), "red", candidates)
    after = compute_matches(gallery, gallery.make_encoder(user=["sleeves"]), "red", candidates)
    assert (after / before).tolist() == pytest.approx([1, 0, 1], abs=0.2)


def test_candidates_are_ranked_without_a_gallery(gallery):
    labels = [C_WORDS, ("hat", "red"), ("car", "red"), ("car", "blue"), ("hat", "black")]
    vectors = torch.stack([gallery.make_image(*words) for words in labels])
    assert compute_matches(gallery, gallery.make_encoder(references=vectors), "red", vectors[1:]).argmax() == 0


@pytest.mark.parametrize("reference_count", [1, 2, 40])
def test_identical_references_give_finite_matches(gallery, reference_count):
    encoder = gallery.make_encoder(references=gallery.vectors[:1].repeat(reference_count, 1))
    assert compute_matches(gallery, encoder, "red", gallery.vectors).isfinite().all()


def test_search_target_is_nearest_to_a_right_answer(gallery):
    change = WordChange(gallery.make_encoder(), gallery.word_vectors["red"])
    (target,) = change.compute_search_targets(gallery.make_image(*C_WORDS)[None])
    assert gallery.labels[(gallery.vectors @ target).argmax()][:2] == ("hat", "red")


def test_reasons_describe_each_answer_and_omit_ambiguous_facets(gallery):
    labels = [("hat", "red"), ("car", "blue"), ("hat", "black")]
    answers = [gallery.make_image(*words) for words in labels]
    gallery.noise = 0
    answers.append(gallery.make_image("car", "red") + gallery.make_image("car", "blue"))
    explainer = Explainer(gallery.make_encoder(), FACETS, {})
    assert explainer.explain_answers(gallery.make_image(*C_WORDS), torch.stack(answers)) == [
        ({"colour": ("black", "red")}, {"object": "hat"}),
        ({"colour": ("black", "blue"), "object": ("hat", "car")}, {}),
        ({}, {"colour": "black", "object": "hat"}),
        ({"object": ("hat", "car")}, {}),
    ]


def test_user_words_supersede_the_general_words_of_the_same_attribute(gallery):
    user_facets = {"shade": ["noir", "rouge", "bleu", "vert"]}
    general = gallery.embed_facets(["object", "colour"])
    encoder = FacetEncoder(general, gallery.vectors, {"shade": general["colour"]})
    c, answer = gallery.make_image(*C_WORDS), gallery.make_image("hat", "red")
    assert Explainer(encoder, FACETS, user_facets).explain_answers(c, answer[None]) == [
        ({"shade": ("noir", "rouge")}, {"object": "hat"})
    ]


def test_words_of_a_change_are_stated_only_for_answers_that_show_them_when_c_does_not(gallery):
    encoder = gallery.make_encoder()
    change = WordChange(encoder, gallery.word_vectors["long sleeves"])
    short, long = (gallery.make_image("hat", "black", sleeves) for sleeves in FACETS["sleeves"])
    for c, expected in ((short, [{}, {CHANGE_KEY: ("", "long sleeves")}]), (long, [{}, {}])):
        reasons = Explainer(encoder, FACETS, {}).explain_word_change(
            c, torch.stack([short, long]), change, "long sleeves"
        )
        assert [reason.changed for reason in reasons] == expected


def test_reasons_use_a_broader_term_where_close_words_are_confused():
    words = ["sandals", "high heels", "hat", "cap", "lamp"]
    axes = torch.eye(16)
    encoder = FacetEncoder({"object": axes[:5]}, axes[15] + 0.1 * axes[:5])
    shoe, hat, headwear, ambiguous = (
        axes[15] + 0.1 * axes[indices].sum(0) for indices in ([0, 1], [2], [2, 3], [2, 4])
    )
    explainer = Explainer(encoder, {"object": words}, {})
    assert explainer.explain_answers(hat, torch.stack([shoe, headwear, ambiguous])) == [
        ({"object": ("hat", "footwear")}, {}),
        ({}, {"object": "headwear"}),
        ({}, {}),
    ]


def test_broader_terms_are_nested_or_disjoint():
    for facet, words in GENERAL_FACETS.items():
        for first, second in combinations(list_terms(facet, words).values(), 2):
            assert first.isdisjoint(second) or first <= second or second <= first
    assert list_terms("object", GENERAL_FACETS["object"])["animal"] >= {"dog", "owl", "bee"}
