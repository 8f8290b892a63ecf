"""Images to be scored, from files, memory or a model, in parts that are made only on demand."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import jax
import numpy as np

from diffnat_jax import files, parallel
from diffnat_jax.data import images
from diffnat_jax.data.cache import DECODING_VERSION, Dataset, content_digest, evenly_spaced
from diffnat_jax.data.source import Entry, Source, decoded, read_entry
from diffnat_jax.errors import UserError, require
from diffnat_jax.tasks.model import Model
from diffnat_jax.tasks.sampling import Sampling


class Picture(NamedTuple):
    name: str
    pixels: np.ndarray
    truth: np.ndarray | None = None  # what a paired metric compares it with


class Part(NamedTuple):
    """The unit of caching, and so of resuming. `load` adds what it cannot read to its argument."""

    key: str
    size: int
    load: Callable[[list[str]], Iterable[Picture]]


@dataclasses.dataclass(frozen=True)
class ImageSet:
    name: str
    size: int
    parts: Callable[[], Iterable[Part]]
    protocol: dict[str, Any]
    source: Source | None = None  # whose files are to be accounted for


def _part_size() -> int:
    return 2048 * parallel.device_count() if parallel.has_accelerator() else 256


def _indexed(
    name: str,
    key: str,
    count: int,
    make: Callable[[np.ndarray], Iterable[Picture]],
    **protocol: Any,
) -> ImageSet:
    def part(rows: np.ndarray) -> Part:
        return Part(files.digest(key, int(rows[0]), len(rows)), len(rows), lambda _: make(rows))

    # Equal parts, so that the last one compiles nothing new.
    splits = np.array_split(np.arange(count), -(-count // _part_size()))
    return ImageSet(name, count, lambda: map(part, splits), protocol)


def _digest_arrays(tree: Any) -> str:
    hasher = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        hasher.update(f"{leaf.shape}".encode())
        hasher.update(np.ascontiguousarray(leaf).view(np.uint8).data)
    return hasher.hexdigest()


def from_pixels(name: str, pixels: np.ndarray, truth: np.ndarray | None = None) -> ImageSet:
    def make(rows: np.ndarray) -> Iterator[Picture]:
        return (Picture(str(i), pixels[i], None if truth is None else truth[i]) for i in rows)

    return _indexed(name, _digest_arrays((pixels, truth)), len(pixels), make)


def _resizing(side: int | None) -> str:
    return f"central square, bicubic to {side}" if side else "none"


@dataclasses.dataclass(frozen=True)
class Selection:
    """Up to `most` images of a dataset, spread over all of it."""

    dataset: Dataset
    most: int

    def __len__(self) -> int:
        return min(self.most, len(self.dataset.pixels))

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        pixels = self.dataset.pixels
        return np.asarray(pixels[evenly_spaced(len(pixels), self.most)[rows]])

    @property
    def key(self) -> str:
        return files.digest(
            self.dataset.content, self.dataset.pixels.shape, len(self), DECODING_VERSION
        )

    def as_set(self, name: str) -> ImageSet:
        def make(rows: np.ndarray) -> Iterator[Picture]:
            return map(Picture, map(str, rows), self[rows])

        resizing = _resizing(self.dataset.pixels.shape[1])
        return _indexed(
            name, self.key, len(self), make, content=self.dataset.content, resize=resizing
        )

    def restored(
        self,
        name: str,
        key: str,
        restore: Callable[[np.ndarray, np.ndarray], Iterable[np.ndarray]],
        **protocol: Any,
    ) -> ImageSet:
        """What `restore(indices, images)` makes of these images, each paired with its original."""

        def make(rows: np.ndarray) -> Iterator[Picture]:
            truth = self[rows]
            return map(Picture, map(str, rows), restore(rows, truth), truth)

        return _indexed(
            name,
            files.digest(key, self.key),
            len(self),
            make,
            originals=self.dataset.content,
            **protocol,
        )


def from_model(name: str, model: Model, sampling: Sampling, num: int, truth: Selection) -> ImageSet:
    """Samples. A super-resolution model restores `truth` from its shrunken copies."""
    task, protocol = model.task, sampling.protocol
    settings = (
        task.process,
        task.network.architecture,
        task.size,
        task.upscaling,
        task.network.dtype,
    )
    key = files.digest(_digest_arrays(model.weights), repr(settings), files.code_digest(), protocol)
    if upscaling := task.upscaling:

        def restore(rows: np.ndarray, pixels: np.ndarray) -> Iterator[np.ndarray]:
            low = np.asarray(upscaling.shrink(pixels))
            return model.generate(sampling, rows, quiet=True, low=low)

        degradation = f"{upscaling.downsampling} ×{upscaling.scale}"
        return truth.restored(name, key, restore, **protocol, degradation=degradation)

    def make(rows: np.ndarray) -> Iterator[Picture]:
        return map(Picture, map(str, rows), model.generate(sampling, rows, quiet=True))

    return _indexed(name, key, num, make, **protocol)


def _likeness(first: str, second: str) -> tuple[int, bool]:
    """Among namesakes, the best differs in the fewest folders, and then has the same suffix."""
    a, b = PurePosixPath(first), PurePosixPath(second)
    return -len(set(a.parent.parts) ^ set(b.parent.parts)), a.suffix == b.suffix


def _partners(source: Source, truth: Source) -> dict[str, Entry]:
    """For each name in `source`, the entry of `truth` with the same stem."""
    names, entries = [entry.name for entry in source.entries()], list(truth.entries())
    if len(names) == len(entries) == 1:
        return {names[0]: entries[0]}
    by_stem: dict[str, list[Entry]] = {}
    for entry in entries:
        by_stem.setdefault(PurePosixPath(entry.name).stem, []).append(entry)
    partners = {}
    for name in names:
        found = by_stem.get(PurePosixPath(name).stem, [])
        best = max((_likeness(name, entry.name) for entry in found), default=None)
        found = [entry for entry in found if _likeness(name, entry.name) == best]
        require(
            len(found) == 1,
            f"Pairs match by file name, but {name} in {source.name} has {len(found) or 'no'} "
            f"namesakes in {truth.name}, whose first is {entries[0].name}.",
        )
        partners[name] = found[0]
    return partners


def from_source(source: Source, side: int | None = None, truth: Source | None = None) -> ImageSet:
    """Files at their own size, or as `side`² squares. With `truth`, each paired by name."""
    partners = _partners(source, truth) if truth else {}

    def prepare(image: Any) -> np.ndarray:
        return np.asarray(images.square(image, side) if side else image)

    def with_partner(name: str, pixels: np.ndarray) -> Picture:
        try:
            partner = prepare(read_entry(partners[name], side))
        except UserError as error:
            raise UserError(f"The reference for {name} cannot be read: {error}") from error
        require(
            partner.shape == pixels.shape,
            f"{name} is {pixels.shape[1]}×{pixels.shape[0]}, but its reference is "
            f"{partner.shape[1]}×{partner.shape[0]}. A pair must have one size.",
        )
        return Picture(name, pixels, partner)

    def load(entries: list[Entry], unreadable: list[str]) -> Iterator[Picture]:
        return itertools.starmap(
            with_partner if truth else Picture, decoded(entries, prepare, unreadable, side)
        )

    content, originals = content_digest(source), truth and content_digest(truth)
    key = files.digest(content, originals, side, DECODING_VERSION, _part_size())

    def parts() -> Iterator[Part]:
        remaining = iter(source.entries())
        for number in itertools.count():
            if not (entries := list(itertools.islice(remaining, _part_size()))):
                return
            yield Part(files.digest(key, number), len(entries), functools.partial(load, entries))

    protocol = {"content": content, "resize": _resizing(side)} | (
        {"originals": originals} if truth else {}
    )
    return ImageSet(source.name, source.count, parts, protocol, source)
