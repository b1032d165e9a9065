import numpy as np
import pandas as pd
import pytest

import vasr
from vasr.core.intervals import compute_accuracy_interval, compute_difference_interval, compute_wilson_interval


def test_wilson_interval_matches_published_values():
    assert compute_wilson_interval(0.5, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)
    assert compute_wilson_interval(1.0, 10) == pytest.approx((0.7225, 1.0), abs=1e-4)


@pytest.mark.parametrize("accuracy", [0, 0.3, 1])
def test_independent_problems_get_wilson_interval(accuracy):
    correct = (np.arange(200) < 200 * accuracy).astype(float)
    assert compute_accuracy_interval(correct, np.arange(200 * 7).reshape(200, 7)) == compute_wilson_interval(
        accuracy, 200
    )


def test_duplicated_problems_do_not_narrow_interval():
    correct, images = (np.arange(300) % 3 > 0).astype(float), np.arange(300 * 7).reshape(300, 7)
    assert compute_accuracy_interval(correct.repeat(5), images.repeat(5, axis=0)) == pytest.approx(
        compute_wilson_interval(2 / 3, 300), abs=0.002
    )


@pytest.mark.parametrize(
    ("problems", "images", "effect", "ease"),
    [(2000, 560, 0.6, 0.5), (2000, 560, 0, 0.5), (1000, 80, 0.6, 0), (2000, 180, 0.6, 4.5), (400, 4000, 0.6, 0)],
)
def test_accuracy_interval_coverage_and_width(problems, images, effect, ease):
    """Each image makes its problems easier or harder, with standard deviation `effect`."""
    rng, draws = np.random.default_rng(0), []
    for _ in range(200):
        cells = rng.integers(images, size=(problems, 7))
        image_effects = effect * rng.standard_normal(images)[cells] @ [1, 1, 1, 2, 0.3, 0.3, 0.3]
        correct = (ease + image_effects + rng.standard_normal(problems) > 0).astype(float)
        draws.append((correct.mean(), *compute_accuracy_interval(correct, cells)))
    accuracy, low, high = np.transpose(draws)
    assert np.mean((low <= accuracy.mean()) & (accuracy.mean() <= high)) >= 0.9
    assert np.mean(high - low) <= 1.3 * 2 * 1.96 * accuracy.std()


@pytest.mark.slow
def test_eval_compare_and_audit_give_equal_intervals(photo_dataset, warm_cache_options, tmp_path):
    result = vasr.eval(photo_dataset, reasoner="farthest-a", predictions=tmp_path / "p.csv", **warm_cache_options)
    table = pd.read_csv(photo_dataset / "test.csv")
    names = pd.concat(
        [table[["A_img", "B_img", "C_img"]], table.candidates.str.split('"', expand=True).iloc[:, 1::2]], axis=1
    )
    images = pd.factorize(names.to_numpy().ravel())[0].reshape(names.shape)
    assert result.ci95 == pytest.approx(
        compute_accuracy_interval(pd.read_csv(tmp_path / "p.csv").correct.to_numpy(), images)
    )
    compared = vasr.compare(photo_dataset, reasoners="farthest-a", epochs=1, **warm_cache_options).results[0]
    (probe,) = (probe for probe in vasr.audit(photo_dataset, **warm_cache_options).probes if probe.name == "farthest-a")
    assert result.ci95 == compared.ci95 == probe.ci95


@pytest.mark.parametrize(("images", "n"), [(60, 600), (400, 1000), (10**7, 300)])
def test_difference_interval_coverage_and_width(images, n):
    rng = np.random.default_rng(0)

    def sample_outcomes(images, n):
        content_hashes = rng.integers(images, size=(n, 3))
        shared_effects, run_effects = rng.normal(size=(2, len(np.unique(content_hashes))))
        index = np.unique(content_hashes, return_inverse=True)[1].reshape(n, 3)
        ease = shared_effects[index].sum(1) + rng.normal(size=n)
        return (ease + 0.3 * run_effects[index].sum(1) > -0.4).astype(float), (ease > 0).astype(float), content_hashes

    first, second, _ = sample_outcomes(10**9, 200_000)
    truth = first.mean() - second.mean()
    draws = [sample_outcomes(images, n) for _ in range(200)]
    low, high = np.array([compute_difference_interval(*outcomes) for outcomes in draws]).T
    assert ((low <= truth) & (truth <= high)).mean() >= 0.9
    assert np.mean(high - low) < 1.3 * 2 * 1.96 * np.std([first.mean() - second.mean() for first, second, _ in draws])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("problem_count", "image_count"), [(2000, 300), (1000, 560), (300, 80), (500, 10**7)])
def test_gap_interval_narrows_as_runs_agree(seed, problem_count, image_count):
    rng = np.random.default_rng(seed)
    content_hashes = rng.integers(image_count, size=(problem_count, 7))
    first, order = (rng.random(problem_count) < 0.7).astype(float), rng.permutation(problem_count)
    widths = []
    for disagreement_count in (0, 1, 2, 5, 20, 100):
        second = first.copy()
        second[order[:disagreement_count]] = 1 - first[order[:disagreement_count]]
        widths.append(np.ptp(compute_difference_interval(first, second, content_hashes)))
    assert widths == sorted(widths)
    assert widths[0] == pytest.approx(2 * 1.96 * 2**0.5 / (problem_count + 2), rel=1e-3)  # Bonett and Price's own
