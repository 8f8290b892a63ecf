"""Arrays and Pillow images as a source."""

import functools
import hashlib
import io
import os
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from diffnat_jax import files
from diffnat_jax.data import images
from diffnat_jax.data.source import Entry, Source, read_entry
from diffnat_jax.errors import require

_CHANNELS = (1, 3, 4)


def _pixels(picture: Any) -> np.ndarray:
    """`[H, W]`, or `[H, W, 3 or 4]`."""
    pixels = np.asarray(images.to_srgb(picture) if isinstance(picture, Image.Image) else picture)
    require(
        pixels.dtype == np.uint8,
        f"Images must be uint8, not {pixels.dtype}, whose range is unknown. From 0 to 1, use "
        "(255 * images).round().astype('uint8').",
    )
    require(
        pixels.size and (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in _CHANNELS)),
        f"An image must be [height, width] or [height, width, 1, 3 or 4], not {pixels.shape}. "
        "Move PyTorch's channels last.",
    )
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def _image(pixels: np.ndarray) -> Image.Image:
    return images.to_srgb(Image.fromarray(pixels))


def from_arrays(pictures: Any) -> Source:
    """`[N, H, W, C]`, `[N, H, W]`, one image, or a list of images of any sizes."""
    if isinstance(pictures, Image.Image):
        pictures = [pictures]
    elif not isinstance(pictures, Sequence):
        array = np.asarray(pictures)
        single = array.ndim < 3 or (array.ndim == 3 and array.shape[2] in _CHANNELS)
        pictures = [array] if single else array
    arrays, hasher = list(map(_pixels, pictures)), hashlib.sha256()
    require(arrays, "The array has no images.")
    for pixels in arrays:
        hasher.update(f"{pixels.shape}".encode() + pixels.tobytes())
    entries = [Entry(f"{i:06d}", functools.partial(_image, x)) for i, x in enumerate(arrays)]
    return Source("the array", len(entries), lambda: entries, [], [hasher.hexdigest()])


def stored(pictures: Any) -> str:
    """The path of a copy in the cache, which a run can name. Equal arrays give equal bytes."""
    source = from_arrays(pictures)
    path = files.cache_dir("arrays") / f"{files.digest(source.selection)}.zip"
    if not path.exists():
        with files.replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
            for number, entry in enumerate(source.entries()):
                read_entry(entry).save(buffer := io.BytesIO(), "PPM")
                archive.writestr(zipfile.ZipInfo(f"{number:09d}.ppm"), buffer.getvalue())
    return os.fspath(path)
