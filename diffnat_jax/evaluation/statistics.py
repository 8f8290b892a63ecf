"""Reductions of two sets of features, `[N, D]`, to one number."""

from collections.abc import Callable, Iterator

import numpy as np

_BLOCK = 1024  # rows at a time, so that memory stays near that of the features
_KID_SUBSET, _KID_SUBSETS = 1000, 100
_NEIGHBOURS = 3
_REPLICATES = 20


def _blocks(features: np.ndarray) -> Iterator[np.ndarray]:
    return (features[start : start + _BLOCK] for start in range(0, len(features), _BLOCK))


def _mean_and_root(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and a matrix R with RᵀR the covariance, in float64."""
    count, width = features.shape
    mean = features.mean(0, dtype=np.float64)
    if count <= width:
        return mean, (features - mean) / np.sqrt(count - 1)
    scatter = np.zeros((width, width))
    for block in _blocks(features):
        centred = block - mean
        scatter += centred.T @ centred
    values, vectors = np.linalg.eigh(scatter / (count - 1))
    return mean, np.sqrt(values.clip(0))[:, None] * vectors.T


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2√(Σ₁Σ₂)), finite with fewer images than dimensions too.

    The eigenvalues of Σ₁Σ₂ are those of the symmetric M·Mᵀ, where M = R₁·R₂ᵀ.
    """
    (mean_1, root_1), (mean_2, root_2) = _mean_and_root(first), _mean_and_root(second)
    product = min(root_1 @ root_2.T, root_2 @ root_1.T, key=len)
    overlap = np.sqrt(np.linalg.eigvalsh(product @ product.T).clip(0)).sum()
    spread = (root_1**2).sum() + (root_2**2).sum() - 2 * overlap
    return max(0.0, float(((mean_1 - mean_2) ** 2).sum() + spread))


def kernel_distance(first: np.ndarray, second: np.ndarray) -> float:
    """KID (Bińkowski et al. 2018): the unbiased MMD² with the kernel (x·y / D + 1)³."""

    def mean_kernel(x: np.ndarray, y: np.ndarray) -> float:
        base = (x @ y.T).astype(np.float64) / x.shape[1] + 1
        kernel = base * base * base
        if x is y:
            return (kernel.sum() - kernel.trace()) / (len(x) * (len(x) - 1))
        return kernel.mean()

    random, estimates = np.random.RandomState(0), []
    for _ in range(_KID_SUBSETS if max(len(first), len(second)) > _KID_SUBSET else 1):
        x, y = (f[random.permutation(len(f))[:_KID_SUBSET]] for f in (first, second))
        estimates.append(mean_kernel(x, x) + mean_kernel(y, y) - 2 * mean_kernel(x, y))
    return float(np.mean(estimates))


def _squared_distances(rows: np.ndarray, others: np.ndarray) -> Iterator[np.ndarray]:
    norms = np.einsum("nd,nd->n", others, others)
    return ((block**2).sum(1)[:, None] + norms - 2 * block @ others.T for block in _blocks(rows))


def coverage(points: np.ndarray, manifold: np.ndarray) -> float:
    """The share of points within some manifold point's distance to its third neighbour.

    Samples in real images is precision, and the reverse is recall (Kynkäänniemi et al. 2019).
    """
    k = min(_NEIGHBOURS, len(manifold) - 1)
    radii = np.concatenate(
        [
            np.partition(block, k, axis=1)[:, k].copy()
            for block in _squared_distances(manifold, manifold)
        ]
    )
    inside = [(block <= radii).any(1) for block in _squared_distances(points, manifold)]
    return float(np.concatenate(inside).mean())


def _directions(features: np.ndarray) -> np.ndarray:
    return features / np.linalg.norm(features, axis=1, keepdims=True)


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Row by row."""
    return (_directions(first) * _directions(second)).sum(1)


def mean_cosine(first: np.ndarray, second: np.ndarray) -> float:
    """Over all pairs, which is the product of the mean directions."""
    return float(_directions(first).mean(0) @ _directions(second).mean(0))


def margin(score: Callable[[np.ndarray], float], features: np.ndarray) -> float:
    """Half the width of a 95% interval, by the half-sample bootstrap.

    Halves drawn without replacement scatter as the whole does. The usual bootstrap's duplicates
    would break nearest neighbours and leak into the detector's test set.
    """
    random, half = np.random.RandomState(0), len(features) // 2
    scores = [score(features[random.permutation(len(features))[:half]]) for _ in range(_REPLICATES)]
    return float(1.96 * np.std(scores, ddof=1))
