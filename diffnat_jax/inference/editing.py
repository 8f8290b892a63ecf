"""Applying a model to a user's own files, and naming the results."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from etils import epath
from PIL import Image

from diffnat_jax import files
from diffnat_jax.data import originals
from diffnat_jax.data.originals import Original
from diffnat_jax.data.source import Entry, Source, content_of, readable, report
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


def _interpolated(pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Bicubic, in float32."""
    planes: list[Any] = [Image.fromarray(x.astype(np.float32)) for x in np.moveaxis(pixels, 2, 0)]
    return np.dstack(
        [plane.resize((size[1], size[0]), Image.Resampling.BICUBIC) for plane in planes]
    )


def _enlarged(original: Original, upscale: Callable[[np.ndarray], np.ndarray]) -> Original:
    """The model enlarges the colour's top eight bits. The other bits and alpha are interpolated."""
    colour, alpha, profile = original
    if alpha is not None and alpha.any() and not alpha.all():
        from scipy import ndimage

        # What lies under full transparency is arbitrary, and would bleed into the edges.
        nearest = ndimage.distance_transform_edt(
            alpha[..., 0] == 0, return_distances=False, return_indices=True
        )
        colour = colour[tuple(nearest)]

    def stored(values: np.ndarray) -> np.ndarray:
        return np.rint(values).clip(0, np.iinfo(colour.dtype).max).astype(colour.dtype)

    if colour.dtype == np.uint8:
        large = upscale(colour)
    else:
        step = np.float32(257)  # from 8 bits to 16
        coarse = np.rint(colour / step).astype(np.uint8)
        large = upscale(coarse)
        large = stored(step * large + _interpolated(colour - step * coarse, large.shape))
    return Original(
        large, None if alpha is None else stored(_interpolated(alpha, large.shape)), profile
    )


def upscale(model: Model, source: Source, output: Output, **sampling: Any) -> int:
    """Writes each image enlarged, under its own stem. Returns their number."""

    def read(entry: Entry) -> Original:
        content = content_of(entry)
        return (
            originals.decode(content)
            if isinstance(content, bytes)
            else Original(np.asarray(content))
        )

    folder, names = output.claim(source)
    unreadable: list[str] = []
    for name, original in readable(source.entries(), read, unreadable):
        large = _enlarged(original, functools.partial(model.upscale, **sampling))
        files.write_bytes(folder / names[name], originals.encode_png(large))
    report(source, source.count - len(unreadable), unreadable)
    return source.count - len(unreadable)
