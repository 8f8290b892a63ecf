"""Real photos that need no download: crops of those that scikit-image ships."""

import functools
import importlib.resources
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from etils import epath
from PIL import Image

from diffnat_jax.data import images
from diffnat_jax.data.source import Entry, Source


class Crops(NamedTuple):
    photos: tuple[str, ...]
    number: int
    sides: tuple[int, int]
    turned: bool  # by any number of right angles


_SCENES = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg")
SOURCES = {
    "skimage:photos": Crops(_SCENES, 2_000, (128, 300), turned=False),
    # Many and small, so that an upscaler learns edges instead of these few scenes.
    "skimage:patches": Crops((*_SCENES, "camera.png"), 20_000, (36, 100), turned=True),
}


def _crop(photo: Image.Image, left: int, top: int, side: int, turns: int) -> Image.Image:
    return photo.crop((left, top, left + side, top + side)).rotate(90 * turns)


def from_skimage(label: str) -> Source:
    crops, folder = SOURCES[label], importlib.resources.files("skimage") / "data"
    paths = [epath.Path(str(folder / name)) for name in crops.photos]

    def entries() -> Iterator[Entry]:
        photos = [images.decode(path.read_bytes()) for path in paths]
        random = np.random.RandomState(0)  # this generator's stream is frozen across versions
        for index in range(crops.number):
            photo, side = photos[random.randint(len(photos))], random.randint(*crops.sides)
            left, top = (random.randint(length - side + 1) for length in photo.size)
            turns = random.randint(4)
            yield Entry(
                f"{index:05d}",
                functools.partial(_crop, photo, left, top, side, turns if crops.turned else 0),
            )

    return Source(label, crops.number, entries, paths, [repr(crops)])
