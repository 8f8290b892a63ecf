"""Applying a model to a user's own files: upscaling, and stroke-guided generation (SDEdit)."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from etils import epath
from PIL import Image

from diffnat_jax import files
from diffnat_jax.data import images
from diffnat_jax.data.cache import load_dataset
from diffnat_jax.data.source import Source, decoded, report
from diffnat_jax.data.strokes import stroke_painting
from diffnat_jax.errors import require
from diffnat_jax.evaluation import image_sets, scoring
from diffnat_jax.evaluation.extractors import Options
from diffnat_jax.tasks.model import Model
from diffnat_jax.tasks.sampling import Sampling

_MOST_REFERENCE = 10_000


@dataclasses.dataclass(frozen=True)
class Output:
    folder: str
    overwrite: bool

    def claim(
        self, source: Source, subfolders: Sequence[str] = ("",)
    ) -> tuple[epath.Path, dict[str, str]]:
        """The folder, and a PNG's name in it for each entry. No input is ever a target."""
        # A zip may hold names that lead out of any folder.
        paths = {
            entry.name: PurePosixPath(*(p for p in entry.name.split("/") if p != ".."))
            for entry in source.entries()
        }
        stems = collections.Counter(str(path.with_suffix("")).casefold() for path in paths.values())
        names = {
            name: f"{path}.png"
            if stems[str(path.with_suffix("")).casefold()] > 1
            else str(path.with_suffix(".png"))
            for name, path in paths.items()
        }
        require(
            len(set(names.values())) == len(names), f"Names in {source.name} clash; rename them."
        )
        targets = [subfolder + name for subfolder in subfolders for name in names.values()]
        root = files.locate(self.folder)
        require(
            set(source.files).isdisjoint(root / target for target in targets),
            f"The results would replace the images in {source.name}. Choose another --out.",
        )
        return files.claim(root, targets, self.overwrite), names


def upscale(model: Model, source: Source, output: Output, **sampling: Any) -> int:
    """Writes each image enlarged, under its own stem. Returns their number."""
    folder, names = output.claim(source)
    unreadable: list[str] = []
    for name, pixels in decoded(source.entries(), np.asarray, unreadable):
        images.save_png(folder / names[name], model.upscale(pixels, **sampling))
    report(source, source.count - len(unreadable), unreadable)
    return source.count - len(unreadable)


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
    height, side = model.task.size
    require(height == side, "SDEdit needs a model of square images.")
    require(not model.task.upscaling, "SDEdit does not work with a super-resolution model.")
    require(colours is None or 2 <= colours <= 256, "--colours must be from 2 to 256.")
    folder, names = output.claim(source, ("results/", "pairs/"))
    scorer = scoring.Scorer(["psnr", *(metrics if reference else ())], Options())

    def prepare(image: Image.Image) -> np.ndarray:
        small = images.square(image, side)
        return np.asarray(stroke_painting(small, colours) if colours else small)

    unreadable: list[str] = []
    read = dict(decoded(source.entries(), prepare, unreadable, side))
    report(source, len(read), unreadable)
    guides = np.stack(list(read.values()))
    results = np.stack(
        list(model.generate(sampling, np.arange(len(guides)), strength, guide=guides))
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
        selection = image_sets.Selection(load_dataset(reference, side), _MOST_REFERENCE)
        real = scorer.reference_features(selection.as_set("Reference"))
    return scorer.score(scorer.features(edited), real)
