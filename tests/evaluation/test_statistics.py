import itertools

import numpy as np
import pytest
import scipy.linalg
import scipy.spatial
import scipy.stats

from diffnat_jax.evaluation import detector, statistics
from diffnat_jax.evaluation.metrics import METRICS


def normal(count, width, seed, shift=0.0):
    random = np.random.default_rng(seed)
    return (random.normal(size=(count, width)) * np.linspace(1, 1 + seed, width) + shift).astype(
        np.float32
    )


@pytest.mark.parametrize("counts", [(1500, 40), (5, 1500), (5, 7)])
def test_frechet_distance_matches_the_textbook_formula_also_when_singular(counts):
    a, b = normal(counts[0], 12, 0).astype(float), normal(counts[1], 12, 1, 0.3).astype(float)
    cov_a, cov_b = np.cov(a.T), np.cov(b.T)
    overlap = np.sqrt(scipy.linalg.eigvals(cov_a @ cov_b).real.clip(0)).sum()
    expected = ((a.mean(0) - b.mean(0)) ** 2).sum() + np.trace(cov_a + cov_b) - 2 * overlap
    assert statistics.frechet_distance(a, b) == pytest.approx(expected, rel=1e-6)
    assert statistics.frechet_distance(a, a) == pytest.approx(0, abs=1e-5)


def test_kernel_distance_matches_its_definition_and_is_unbiased():
    a, b = normal(9, 4, 0), normal(6, 4, 1)

    def mean(pairs):
        return np.mean([(x @ y / 4 + 1) ** 3 for x, y in pairs])

    expected = (
        mean(itertools.permutations(a, 2))
        + mean(itertools.permutations(b, 2))
        - 2 * mean(itertools.product(a, b))
    )
    assert statistics.kernel_distance(a, b) == pytest.approx(expected, rel=1e-5)
    assert statistics.kernel_distance(*np.split(normal(2400, 16, 0), 2)) == pytest.approx(
        0, abs=0.01
    )


def test_coverage_matches_a_kd_tree():
    points, manifold = normal(1100, 5, 1), normal(1200, 5, 0)
    radii = scipy.spatial.KDTree(manifold).query(manifold, 4)[0][:, 3]
    expected = (scipy.spatial.distance.cdist(points, manifold) <= radii).any(1).mean()
    assert statistics.coverage(points, manifold) == pytest.approx(expected, abs=1e-3)
    assert statistics.coverage(manifold, manifold) == 1


def test_a_collapsed_model_is_precise_and_recalls_little():
    real = normal(300, 4, 0)
    collapsed = 0.1 * real[:100]
    assert METRICS["precision"].reduce(collapsed, real) > 0.95
    assert METRICS["recall"].reduce(collapsed, real) < 0.05


def test_mean_cosine_is_over_all_pairs():
    a, b = normal(7, 5, 0, 1), normal(4, 5, 1, 1)
    assert statistics.mean_cosine(a, b) == pytest.approx(
        1 - scipy.spatial.distance.cdist(a, b, "cosine").mean(), rel=1e-5
    )


def test_the_margin_of_a_mean_is_two_standard_errors():
    assert statistics.margin(np.mean, normal(400, 1, 0)) == pytest.approx(1.96 / 20, rel=0.35)


def test_the_detector_finds_the_bayes_rate_and_nothing_where_there_is_nothing():
    a, b = np.split(normal(2000, 4, 0), 2)
    assert detector.accuracy(a + 1, b) == pytest.approx(scipy.stats.norm.cdf(1), abs=0.03)
    assert detector.accuracy(a, b) == pytest.approx(0.5, abs=0.04)
    assert detector.accuracy(a, a) == 0.5
