"""Stroke-guided generation (SDEdit), scored for faithfulness and realism."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from PIL import Image

from diffnat_jax.data import images
from diffnat_jax.data.cache import load_dataset
from diffnat_jax.data.source import Source, decoded, report
from diffnat_jax.data.strokes import stroke_painting
from diffnat_jax.diffusion.sampling import Sampling
from diffnat_jax.errors import require
from diffnat_jax.evaluation import image_sets, scoring
from diffnat_jax.evaluation.extractors import Options
from diffnat_jax.inference.editing import Output
from diffnat_jax.inference.model import Model

_MOST_REFERENCE = 10_000


def sdedit(
    model: Model,
    source: Source,
    output: Output,
    sampling: Sampling,
    strength: float,
    colours: int | None,
    reference: Source | None,
    metrics: Sequence[str],
) -> scoring.Scores:
    """Writes each result, and each beside its guide, and scores faithfulness and realism.

    With `colours`, the images are photos, which are first made into stroke paintings.
    """
    size, shape = model.task.size, model.task.image_shape
    require(colours is None or 2 <= colours <= 256, "--colours must be from 2 to 256.")
    folder, names = output.claim(source, ("results/", "pairs/"))
    scorer = scoring.Scorer(["psnr", *(metrics if reference else ())], Options())

    def prepare(image: Image.Image) -> np.ndarray:
        small = images.fitted(image, size)
        return images.as_array(stroke_painting(small, colours) if colours else small, shape[2])

    unreadable: list[str] = []
    read = dict(decoded(source.entries(), prepare, unreadable, max(size)))
    report(source, len(read), unreadable)
    guides = np.stack(list(read.values()))
    results = np.stack(
        list(model.generate(sampling, np.arange(len(guides)), start=guides, strength=strength))
    )
    pairs = (images.grid(np.stack(pair), columns=2) for pair in zip(guides, results, strict=True))
    for subfolder, pictures in (("results", results), ("pairs", pairs)):
        images.save_all([folder / subfolder / names[name] for name in read], pictures)

    edited = dataclasses.replace(
        image_sets.from_pixels("Results", results, guides),
        protocol=sampling.protocol | {"strength": strength, "colours": colours},
    )
    real = None
    if reference:
        selection = image_sets.Selection(load_dataset(reference, shape), _MOST_REFERENCE)
        real = scorer.reference_features(selection.as_set("Reference"))
    return scorer.score(scorer.features(edited), real)
