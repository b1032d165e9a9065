import pickle

import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader

import vasr


def test_loop_over_cached_vectors_gets_the_score_of_eval(photo_dataset, warm_cache_options):
    dataset = pickle.loads(pickle.dumps(vasr.ProblemDataset(photo_dataset, "dev", **warm_cache_options)))
    correctness, scores = [], []
    for batch in DataLoader(dataset, batch_size=16):
        a, b, c = batch.context.split(1, dim=1)
        batch_scores = torch.cosine_similarity(batch.candidates, c + b - a, dim=-1)
        correctness += (batch_scores.argmax(1) == batch.answer).tolist()
        scores += batch_scores.tolist()
    expected = vasr.eval(photo_dataset, reasoner="arithmetic", split="dev", **warm_cache_options).accuracy
    assert sum(correctness) / len(dataset) == expected
    answers = pd.DataFrame({"id": dataset.ids, "scores": scores})
    assert vasr.eval(photo_dataset, answers=answers, split="dev").accuracy == expected


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_worker_reads_panels_from_its_own_connection(tmp_path):
    vasr.generate("i-raven", count=20, configurations=["center"], out=tmp_path / "data")
    dataset = vasr.ProblemDataset(tmp_path / "data")
    (batch,) = DataLoader(dataset, batch_size=len(dataset), num_workers=1, multiprocessing_context="fork")
    assert batch.context.shape == (12, 8, 80, 80)
    assert torch.equal(batch.candidates[-1], pickle.loads(pickle.dumps(dataset))[-1].candidates)
    with pytest.raises(vasr.UserError, match="Give a backbone"):
        vasr.ProblemDataset(tmp_path / "data", reads="vectors")
