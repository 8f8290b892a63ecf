"""Applying a model to a user's own files, and naming the results."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from etils import epath

from diffnat_jax import files
from diffnat_jax.data import images
from diffnat_jax.data.source import Source, decoded, report
from diffnat_jax.errors import require
from diffnat_jax.inference.model import Model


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
