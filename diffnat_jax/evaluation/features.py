"""Streams images through extractors on all devices, keeping only features, cached part by part."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from diffnat_jax import files, parallel, progress
from diffnat_jax.arrays import Params
from diffnat_jax.data.images import in_colour
from diffnat_jax.data.source import report
from diffnat_jax.data.threads import map_in_threads
from diffnat_jax.evaluation.extractors import Extractor
from diffnat_jax.evaluation.image_sets import ImageSet, Part, Picture

_MOST_PER_DEVICE = 128
_WORTH_COMPILING = 32  # pictures of one shape
_CODE_OF_FEATURES = ("evaluation", "naturalness", "networks", "pretrained", "arrays.py")
_SHOWN, _MOST_SHOWN_BYTES = 64, 2**26


@dataclasses.dataclass(frozen=True)
class Features:
    name: str
    protocol: dict[str, Any]
    count: int
    sizes: collections.Counter[tuple[int, int]]  # how often each (height, width) occurs
    arrays: dict[str, np.ndarray]  # by extractor
    shown: np.ndarray | None  # the first few pictures, if they were asked for

    def described(self) -> dict[str, Any]:
        size = "×".join(map(str, min(self.sizes))) if len(self.sizes) == 1 else "various"
        return {**self.protocol, "count": self.count, "size": size}


class Batcher:
    """Gathers prepared pictures of one shape into batches for an extractor."""

    def __init__(self, extractor: Extractor) -> None:
        self.extractor = extractor
        self._params = parallel.replicate(extractor.params)
        self._program = functools.cache(functools.partial(parallel.BatchMap, self._apply))
        self._waiting: list[np.ndarray] = []
        self._done: list[np.ndarray] = []
        self._seen: collections.Counter[tuple[int, ...]] = collections.Counter()
        self._filled: set[tuple[int, ...]] = set()

    def _apply(self, params: Params, batch: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):  # a TPU's default is bfloat16
            return self.extractor.apply(params, batch)

    def _full_size(self, item: np.ndarray) -> int:
        budget = parallel.cpu_or_accelerator(2**18, 2**23)  # pixels in one device's batch
        fitting = budget // max(item.size // 3, self.extractor.least_pixels)
        return parallel.device_count() * min(max(1, fitting), _MOST_PER_DEVICE)

    def add(self, item: np.ndarray) -> None:
        if self._waiting and item.shape != self._waiting[0].shape:
            self._flush()
        self._waiting.append(item)
        if len(self._waiting) == self._full_size(item):
            self._filled.add(item.shape)
            self._flush()

    def _flush(self) -> None:
        batch, self._waiting = np.stack(self._waiting), []
        shape, any_size = batch.shape[1:], self.extractor.any_size
        self._seen[shape] += len(batch)
        if any_size and self._seen[shape] < _WORTH_COMPILING:
            self._done.append(np.stack(list(map(any_size, batch))))
            return
        # Padding to a size that is already compiled is cheaper than compiling another.
        size = self._full_size(batch[0]) if shape in self._filled else len(batch)
        self._done.append(self._program(size)(self._params, batch))

    def take(self) -> np.ndarray:
        if self._waiting:
            self._flush()
        done, self._done = self._done, []
        return np.concatenate(done) if done else np.zeros(0)


def _compute(
    part: Part, folder: Path, batchers: Mapping[Path, Batcher], show: bool, bar: tqdm
) -> None:
    def prepare(picture: Picture) -> tuple[np.ndarray, list[np.ndarray]]:
        truth = None if picture.truth is None else in_colour(picture.truth)
        picture = Picture(picture.name, in_colour(picture.pixels), truth)
        return picture.pixels, [batcher.extractor.prepare(picture) for batcher in batchers.values()]

    unreadable: list[str] = []
    sizes = []
    shown: list[np.ndarray] = []
    for pixels, items in map_in_threads(prepare, part.load(unreadable)):
        sizes.append(pixels.shape[:2])
        if show and len(shown) < min(_SHOWN, max(8, _MOST_SHOWN_BYTES // pixels.size)):
            shown.append(pixels)
        for batcher, item in zip(batchers.values(), items, strict=True):
            batcher.add(item)
        bar.update()
    for path, batcher in batchers.items():
        files.write_array(path, batcher.take())
    if show:
        files.write_array(folder / "shown.npy", np.stack(shown))
    summary = {"count": len(sizes), "sizes": sizes, "unreadable": unreadable}
    files.write_json(folder / "summary.json", summary)


def _is_whole(path: Path) -> bool:
    if path.suffix == ".json":
        return bool(files.cached_json(path, "count", "sizes", "unreadable"))
    try:
        np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return False
    return True


def _joined(paths: Iterable[Path], count: int) -> np.ndarray:
    """Part by part, so that the features are in memory once."""
    result, filled = None, 0
    for array in filter(len, map(np.load, paths)):
        result = np.empty((count, *array.shape[1:]), array.dtype) if result is None else result
        result[filled : filled + len(array)] = array
        filled += len(array)
    assert result is not None
    return result


def extract(images: ImageSet, batchers: Mapping[str, Batcher], show: bool = False) -> Features:
    code = files.code_digest(*_CODE_OF_FEATURES)
    names = {
        name: f"{files.digest(b.extractor.protocol, code)}.npy" for name, b in batchers.items()
    }
    folders: list[Path] = []
    with progress.counting(images.name, images.size) as bar:
        for part in images.parts():
            folder = files.cache_dir("features") / part.key
            shows = show and not folders
            wanted = [*names.values(), "summary.json", *(["shown.npy"] if shows else [])]
            absent = {
                name for name in wanted if not parallel.on_all_hosts(_is_whole(folder / name))
            }
            if absent:
                missing = {folder / names[n]: b for n, b in batchers.items() if names[n] in absent}
                _compute(part, folder, missing, shows, bar)
            else:
                bar.update(part.size)
            folders.append(folder)

    summaries = [files.read_json(folder / "summary.json") for folder in folders]
    count = sum(summary["count"] for summary in summaries)
    if images.source:
        report(images.source, count, [line for part in summaries for line in part["unreadable"]])
    return Features(
        images.name,
        images.protocol,
        count,
        sizes=collections.Counter(
            tuple(size) for summary in summaries for size in summary["sizes"]
        ),
        arrays={n: _joined((folder / names[n] for folder in folders), count) for n in batchers},
        shown=np.load(folders[0] / "shown.npy") if show else None,
    )
