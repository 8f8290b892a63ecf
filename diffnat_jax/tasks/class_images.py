"""The images of a subject's class, which personalisation trains on so as not to forget it."""

import dataclasses
import logging
import os
from typing import Any

import numpy as np
from etils import epath

from diffnat_jax import files, parallel
from diffnat_jax.data import images
from diffnat_jax.data.cache import Dataset, files_digest, load_dataset
from diffnat_jax.data.sources import open_source
from diffnat_jax.data.threads import map_in_threads
from diffnat_jax.models import hub
from diffnat_jax.tasks import pipelines

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ClassImages:
    source: str  # the user's own; if empty, the base model draws them
    count: int
    base: str
    prompt: str
    side: int
    dtype: Any

    def load(self) -> Dataset:
        if self.source:
            return load_dataset(open_source(self.source), self.side)
        # Drawn again, they could round differently, so they go by what they are drawn from.
        key = files.digest(self._base_digest(), self.prompt, self.side, self.count)
        folder = files.cache_dir("class-images") / key
        paths = [folder / f"{index:06d}.png" for index in range(self.count)]
        missing = [i for i, path in enumerate(paths) if not parallel.on_all_hosts(path.exists())]
        if missing:
            log.info("Drawing %d images of %r into %s", len(missing), self.prompt, folder)
            model = pipelines.read(self.base, self.dtype).at_size((self.side, self.side))
            drawn = model.generate(model.sampling(prompt=self.prompt), np.array(missing))
            # On every host, since each has its own cache.
            pairs = zip(missing, drawn, strict=True)
            list(map_in_threads(lambda pair: images.save_png(paths[pair[0]], pair[1]), pairs))
        return Dataset(load_dataset(open_source(os.fspath(folder)), self.side).pixels, key)

    def _base_digest(self) -> str:
        parts = ("unet/", "vae/", "text_encoder/")
        return files_digest([epath.Path(hub.weights_file(self.base, part)) for part in parts])
