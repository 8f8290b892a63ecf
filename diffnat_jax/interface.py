"""Training and scoring from Python."""

import signal
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from diffnat_jax import files, parallel
from diffnat_jax.build import recipes, runs
from diffnat_jax.data.sources import open_source
from diffnat_jax.evaluation import scoring
from diffnat_jax.evaluation.extractors import Options
from diffnat_jax.inference.model import Model
from diffnat_jax.training import session
from diffnat_jax.training.loop import Interrupted
from diffnat_jax.training.run_directory import RunDirectory


def train(config: ConfigDict | None, workdir: files.PathLike) -> Model:
    """Trains, or resumes the run in `workdir`, and returns what `load` would.

    Without a `config`, the run goes on with its own. An interrupt saves first.
    """
    parallel.start()
    directory = RunDirectory(workdir)
    try:
        session.train(runs.to_train(config or runs.recipe_of(directory, {}), directory), directory)
    except Interrupted as stop:
        if stop.signal_number == signal.SIGINT:
            raise KeyboardInterrupt(str(stop)) from None
        raise SystemExit(128 + stop.signal_number) from stop
    return runs.load(workdir)


def score(
    images: Any,
    reference: Any = None,
    metrics: Sequence[str] | str = ("fd_dinov2",),
    *,
    resolution: int | tuple[int, int] | None = None,
    native: bool = False,
    luma: bool = False,
    border: int = 0,
    prompt: str | None = None,
) -> dict[str, float]:
    """Each metric's value, as `diffnat score` gives it. Both sets are arrays or sources."""
    parallel.start()
    return scoring.score_sources(
        open_source(images),
        None if reference is None else open_source(reference),
        metrics.replace(",", " ").split() if isinstance(metrics, str) else metrics,
        Options(luma, border, (prompt,) if prompt else ()),
        None if resolution is None else recipes.size_of(resolution, "resolution"),
        native,
    ).values
