"""Describe what the measurements ran on, and how that differs from the paper."""

import re

from vasr.papers.jobs import Job
from vasr.papers.specs import FULL_SIZES

FULL_SIZE_FRACTION = 0.95  # of the paper's problem count, from which a split counts as complete


def is_too_small(job: Job) -> bool:
    """Return whether a split that the job reads is smaller than the paper's."""
    if job.source.spec.omit:  # that paper gives no sizes
        return False
    full_sizes = FULL_SIZES[job.source.spec.family]
    splits = ("train", "test") if job.needs_train else ("test",)
    return any(job.source.sizes[split] < FULL_SIZE_FRACTION * full_sizes[split] for split in splits)


def list_deviations(job: Job) -> list[str]:
    """Return a sentence for each way, other than size, in which a finished job departs from the paper."""
    config = job.data_config
    notes = []
    if job.uses_other_backbone:
        name = re.sub(r"^/.*/", "", str(config.backbone))
        precision = " with --fast" if config.fast else ""
        notes.append(f"The vectors are from {name}{precision}, instead of the paper's backbone.")
    if config.pooling and job.load_result().get("pooling") == "pooled":
        notes.append("The zero-shot row uses its features, as it has no logits.")
    if job.source.get_split_name("test") != "test":
        notes.append("The test answers are hidden, so the results are on dev, which also selected the checkpoints.")
    return notes


def describe_provenance(jobs: list[Job]) -> list[str]:
    """Return notes on the finished jobs: their data, their caveats, and how long they trained."""
    finished = [job for job in jobs if job.load_result()]
    if not finished:
        return []
    import pandas as pd

    data = pd.DataFrame({"name": job.source.spec.name, "description": _describe_data(job)} for job in finished)
    names_by_description = data.groupby("description", sort=False)["name"].unique()
    notes = [f"{', '.join(names)}: {description}." for description, names in names_by_description.items()]
    for job in finished:
        notes += _list_caveats(job)
    trainings = [
        job.load_result()["training"] | {"reasoner": job.train_config.reasoner} for job in finished if job.trainable
    ]
    frame = pd.DataFrame(trainings, columns=["reasoner", "epochs", "seconds"])
    for name, runs in frame.groupby("reasoner", sort=False):
        epochs, seconds = runs[["epochs", "seconds"]].mean()
        notes.append(f"{name}: {len(runs)} runs; on average, epochs: {epochs:.3g}, seconds: {seconds:,.0f}.")
    return list(dict.fromkeys(notes))


def _describe_data(job: Job) -> str:
    source = job.source
    text = f"{source.sizes['train']:,} training and {source.sizes['test']:,} test problems {source.origin}"
    if is_too_small(job):
        full_sizes = FULL_SIZES[source.spec.family]
        text += f"; the paper has {full_sizes['train']:,} and {full_sizes['test']:,}"
    return text


def _list_caveats(job: Job) -> list[str]:
    evaluation = job.load_result()[job.test_splits[0]]
    notes = list_deviations(job) + evaluation["notes"]
    if alternative := evaluation["against_d_img"]:
        notes.append(
            f"{job.train_config.reasoner}, {job.source.spec.name}, seed {job.train_config.seed}: the table's result is "
            "against the crowd workers' answers; against D_img, as the authors' zero-shot script scores, it is "
            f"{alternative['accuracy']:.1%}."
        )
    return notes
