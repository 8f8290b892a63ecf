"""Real photos that need no download: crops of those that scikit-image ships."""

import functools
import importlib.resources
from collections.abc import Iterator

import numpy as np
from etils import epath

from diffnat_jax.data import images
from diffnat_jax.data.source import Entry, Source

_PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg")
_CROPS = 2000


def from_skimage(label: str) -> Source:
    paths = [epath.Path(str(importlib.resources.files("skimage") / "data" / n)) for n in _PHOTOS]

    def entries() -> Iterator[Entry]:
        photos = [images.decode(path.read_bytes()) for path in paths]
        random = np.random.RandomState(0)  # this generator's stream is frozen across versions
        for index in range(_CROPS):
            photo = photos[index % len(photos)]
            side = random.randint(96, min(photo.size) + 1)
            left, top = (random.randint(length - side + 1) for length in photo.size)
            crop = functools.partial(photo.crop, (left, top, left + side, top + side))
            yield Entry(f"{index:04d}", crop)

    return Source(label, _CROPS, entries, paths, [f"{_CROPS} crops"])
