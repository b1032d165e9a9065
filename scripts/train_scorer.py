"""Train the scorer of `adaptive` on the train splits of labelled photo sets, edits of their photos and rendered scenes.

It prints each set's dev metrics. With --leave-out, that set's metrics are those of a scorer that has not seen it.
"""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from tqdm import tqdm

from reasoners import Reasoner, Task
from reasoners.adaptive.layout import get_layout
from reasoners.adaptive.scorer import Scorer
from reasoners.vector.vocabulary import GENERAL_FACETS
from reasoners.vector.words import make_phrases
from scripts.scorer import simulation
from scripts.scorer.data import embed_images, load_split, sample_train_photos
from scripts.scorer.evaluation import evaluate_reasoner
from scripts.scorer.training import Episode, TrainingConfig, build_episodes, train_scorer
from vasr.core.config import DataConfig
from vasr.data import open_dataset
from vasr.data.base import Dataset
from vasr.engine.registry import create_training_free

# Relative frequencies in training.
IMAGES_PER_WEIGHT = 800  # of a labelled set
SIMULATED_WEIGHT, POSE_WEIGHT, PRODUCT_WEIGHT = 0.075, 0.225, 0.4  # of one simulated set
EDITED_PHOTO_COUNT = 60


def collect_episodes(
    datasets: Sequence[Dataset], edited_datasets: Sequence[Dataset], task: Task, rng: np.random.Generator
) -> list[Episode]:
    """Return the episodes of `datasets`, of edits of the train photos of `edited_datasets`, and of simulated sets."""
    text_embedder = datasets[0].text_embedder
    phrase_vectors = torch.from_numpy(text_embedder(make_phrases(GENERAL_FACETS))) if text_embedder else None
    build = partial(build_episodes, layout=get_layout(task), phrase_vectors=phrase_vectors, rng=rng)
    simulated_sets = [*simulation.generate_rendered_sets(rng), simulation.generate_drawn_set(rng)]
    for dataset in edited_datasets:
        simulated_sets += simulation.generate_edited_sets(sample_train_photos(dataset, EDITED_PHOTO_COUNT, rng), rng)
    weights = [POSE_WEIGHT if name.endswith("-pose") else SIMULATED_WEIGHT for name, *_ in simulated_sets]
    weights.append(PRODUCT_WEIGHT)
    simulated_sets.append(simulation.generate_product_set(rng))

    images = [image for simulated in simulated_sets for image in simulated.images]
    rows_by_set = embed_images(images, datasets[0].config).split([len(codes) for *_, codes in simulated_sets])
    episodes = []
    for simulated, rows, weight in zip(simulated_sets, rows_by_set, weights, strict=True):
        episodes += build(rows, simulated.codes, weight=weight)
    for dataset in datasets:
        rows, codes, _ = load_split(dataset, "train")
        episodes += build(rows, codes, weight=len(rows) / IMAGES_PER_WEIGHT)
    return episodes


def create_reasoner(dataset: Dataset, task: Task, scorer: Scorer) -> Reasoner:
    reasoner = create_training_free("adaptive", task, None, dataset.text_embedder)
    reasoner.scorer = scorer
    return reasoner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+", help="data sets with a train and a dev table, and labels.csv")
    parser.add_argument("--out", type=Path, required=True, help="the safetensors file to write")
    parser.add_argument("--edit", nargs="*", default=[], help="names of the sets whose train photos are also edited")
    parser.add_argument("--leave-out", help="name of a set that is evaluated, but neither trained on nor edited")
    parser.add_argument("--backbone", default="clip-b32")
    parser.add_argument("--steps", type=int, default=TrainingConfig.steps)
    parser.add_argument("--seed", type=int, default=TrainingConfig.seed)
    options = parser.parse_args()
    datasets = {path.name: open_dataset(path, DataConfig(backbone=options.backbone)) for path in options.sets}
    if unknown_names := {*options.edit, options.leave_out} - {*datasets, None}:
        parser.error(f"--edit and --leave-out take names from {list(datasets)}, got {sorted(unknown_names)}.")
    training_sets = [dataset for name, dataset in datasets.items() if name != options.leave_out]
    if not training_sets:
        parser.error(f"--leave-out {options.leave_out} leaves no set to train on. Give another set.")

    task = training_sets[0].add_descriptors(training_sets[0].load_problems("dev")).task
    edited_sets = [datasets[name] for name in options.edit if name != options.leave_out]
    episodes = collect_episodes(training_sets, edited_sets, task, np.random.default_rng(options.seed))
    with tqdm(desc="Training", total=options.steps) as bar:
        scorer = train_scorer(episodes, TrainingConfig(options.steps, seed=options.seed), lambda _: bar.update())
    save_file(scorer.state_dict(), options.out)

    for name, dataset in datasets.items():
        train, dev = load_split(dataset, "train"), load_split(dataset, "dev")
        create = partial(create_reasoner, dataset, task, scorer)
        print(name, evaluate_reasoner(create, train.rows, dev.rows, torch.tensor(dev.codes), dev.analogies))


if __name__ == "__main__":
    main()
