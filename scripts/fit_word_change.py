"""Fit the coefficients of `WordChange` on train splits, and print them.

In half of the examples the right answers are removed, and some galleries hold only a few of an attribute's labels.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from embeddings.text import TextEmbedder
from reasoners.vector.direction import MIN_REFERENCES
from reasoners.vector.facet_encoder import FacetEncoder
from reasoners.vector.vocabulary import GENERAL_FACETS
from reasoners.vector.word_change import Coefficients, WordChange, apply_coefficients
from reasoners.vector.words import TEMPLATES
from scripts.labelled_split import LabelledSplit, create_parser
from vasr.core.config import DataConfig
from vasr.data.base import open_text_embedder
from vasr.engine.solving.labelling import embed_vocabulary
from vasr.engine.solving.terms import compute_text_offsets

QUERY_COUNT, CANDIDATE_QUERY_COUNT = 150, 40  # for each attribute and gallery
GALLERY_SIZES = (200, 200, 400)
RANK_WEIGHTS = torch.tensor([3.0, 0.5, 0.5, 0.5])  # calibration matters most for the first answer
PRESENCE_WEIGHT = 0.2  # of the loss on the first factor alone, which keeps it a probability of showing the words
SET_WEIGHTS = {"situations": 0.2, "viewpoints": 0.2}  # model-labelled; labels that are finer than their words
Example = tuple[Tensor, Tensor, Tensor]  # features [4, 4], and is_right and shows_words [4], of the four best answers


def select_examples(model: WordChange, c: Tensor, vectors: Tensor, right: Tensor, shows: Tensor) -> Iterator[Example]:
    """Yield the best answers with and without the `right` ones."""
    features = [model.compute_presence_features(vectors), model.compute_retention_features(c[None], vectors)[0]]
    order = model.score_candidates(c[None], vectors)[0].argsort(descending=True)
    for ranking in (order, order[~right[order]]):
        best = ranking[: len(RANK_WEIGHTS)]
        if len(best) == len(RANK_WEIGHTS):
            yield torch.cat(features, dim=1)[best], right[best], shows[best]


def generate_examples(split: LabelledSplit, text_embedder: TextEmbedder, use_gallery: bool) -> Iterator[Example]:
    all_right = split.find_right_answers(for_words=True)
    general_vectors = embed_vocabulary(GENERAL_FACETS, text_embedder, TEMPLATES)
    for column, attribute in enumerate(split.attributes):
        codes, queries = split.codes[:, column], torch.tensor(split.list_queries(attribute))
        facets = split.attributes[attribute]["facets"]
        reduced = {name: words for name, words in general_vectors.items() if name not in facets}
        for number, size in enumerate(GALLERY_SIZES):
            rows = torch.randperm(len(codes))[:size]
            has_few_labels = number == len(GALLERY_SIZES) - 1
            if has_few_labels:
                rows = rows[torch.isin(codes[rows], torch.randperm(int(codes.max()) + 1)[:3])]
            assert len(rows) >= MIN_REFERENCES
            vocabulary = reduced if number % 2 else general_vectors
            encoder = FacetEncoder(vocabulary, split.vectors[rows])
            count = QUERY_COUNT // (3 if has_few_labels else 1) if use_gallery else CANDIDATE_QUERY_COUNT
            for query in queries[torch.randperm(len(queries))[:count]].tolist():
                a, b, c, d = split.analogies[query].tolist()
                answers = rows[rows != c]
                if not use_gallery:
                    like_c = answers[(split.codes[answers, :2] == split.codes[c, :2]).all(1)]
                    answers = torch.cat([torch.tensor([d, a, b]), like_c[:1], answers[:2]])
                    encoder = FacetEncoder(vocabulary, split.vectors[[c, *answers.tolist()]])
                (offset,) = compute_text_offsets([split.get_phrase(attribute, d)], text_embedder)
                model = WordChange(encoder, torch.from_numpy(offset).float())
                right, shows = all_right[query, answers], codes[answers] == codes[d]
                yield from select_examples(model, split.vectors[c], split.vectors[answers], right, shows)


def fit_coefficients(examples: list[Example], set_weights: list[float]) -> Coefficients:
    features, right, shows = (torch.stack(column).float() for column in zip(*examples, strict=True))
    weights = torch.tensor(set_weights)[:, None] * RANK_WEIGHTS
    parameters = torch.zeros(2, 3, requires_grad=True)
    optimizer = torch.optim.LBFGS([parameters], max_iter=200, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        presence, retention = (
            apply_coefficients(*pair).exp() for pair in zip(features.split(2, -1), parameters, strict=True)
        )
        loss = F.binary_cross_entropy(presence * retention, right, weights)
        loss = loss + PRESENCE_WEIGHT * F.binary_cross_entropy(presence, shows, weights)
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return Coefficients(*(tuple(round(value, 2) for value in row) for row in parameters.tolist()))


def main() -> None:
    arguments = create_parser(__doc__).parse_args()
    splits = [LabelledSplit(directory, "train", arguments) for directory in arguments.data]
    text_embedder = open_text_embedder(DataConfig(cache=arguments.cache))
    assert text_embedder
    for name, use_gallery in (("SELF_TRAINED_COEFFICIENTS", True), ("ZERO_SHOT_COEFFICIENTS", False)):
        torch.manual_seed(0)
        examples = {split.name: list(generate_examples(split, text_embedder, use_gallery)) for split in splits}
        for excluded in ("", *(examples if len(examples) > 1 else ())):
            included = [(example, key) for key in examples if key != excluded for example in examples[key]]
            result = fit_coefficients([row[0] for row in included], [SET_WEIGHTS.get(row[1], 1.0) for row in included])
            print(f"# without {excluded}:" if excluded else f"{name} =", f"Coefficients{tuple(result)}", flush=True)


if __name__ == "__main__":
    main()
