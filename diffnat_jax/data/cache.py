"""A source decoded once into a file of squares, keyed by its content and mapped into memory."""

import dataclasses
import functools
import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock
import fsspec
import numpy as np
from etils import epath
from tqdm import tqdm

from diffnat_jax import files
from diffnat_jax.data import images
from diffnat_jax.data.source import Source, decoded, report
from diffnat_jax.data.threads import map_in_threads
from diffnat_jax.errors import require

DECODING_VERSION = 1  # raise it when the same files give other pixels


@dataclasses.dataclass(frozen=True)
class Dataset:
    pixels: np.ndarray  # uint8 [N, side, side, 3], read from disk on demand
    content: str  # a digest of the source's files, wherever they lie


def _stamps(paths: Sequence[epath.Path]) -> list[Any]:
    """Each changes whenever its file does, and costs far less than reading it."""

    @functools.cache
    def listing(folder: str) -> dict[str, Any]:
        """One request for a bucket's folder, not one for each of its files."""
        found = fsspec.filesystem("gcs").ls(folder, detail=True)
        return {f"gs://{entry['name']}": entry.get("generation") for entry in found}

    def stamp(path: epath.Path) -> Any:
        try:
            if files.is_remote(path):
                return os.fspath(path), listing(os.fspath(path.parent)).get(os.fspath(path))
            stat = Path(path).stat()
            return os.fspath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        except OSError:
            return None

    return list(map(stamp, paths))


def _file_digest(path: epath.Path) -> str | None:
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[arg-type]
    except OSError:  # decoding names it
        return None


def files_digest(paths: Sequence[epath.Path], selection: Sequence[str] = ()) -> str:
    """Reads the files only if their sizes or times are new."""
    memo = files.cache_dir("digests") / files.digest(_stamps(paths), selection)
    if not memo.exists():
        digests = list(map_in_threads(_file_digest, paths))
        files.write_bytes(memo, files.digest(digests, selection).encode())
    return memo.read_text()


def content_digest(source: Source) -> str:
    return files_digest(source.files, source.selection)


def _decode_into(path: Path, source: Source, side: int) -> dict[str, Any]:
    needed, free = source.count * side * side * 3, shutil.disk_usage(path.parent).free
    require(
        needed < free,
        f"{source.name} at {side}² needs {needed / 1e9:.1f} GB in {path.parent}, which has "
        f"{free / 1e9:.1f} GB free. Make room, or set DIFFNAT_CACHE to a folder on a larger disk.",
    )
    unreadable: list[str] = []
    entries = tqdm(source.entries(), "Decoding", source.count, unit="image", delay=2, leave=False)
    with path.open("wb") as stream:
        for _, image in decoded(
            entries, lambda image: images.square(image, side), unreadable, side
        ):
            stream.write(image.tobytes())
        os.fsync(stream)
    return {"count": source.count - len(unreadable), "unreadable": unreadable}


def load_dataset(source: Source, side: int) -> Dataset:
    content = content_digest(source)
    stem = files.cache_dir("images") / f"{content}-{side}-v{DECODING_VERSION}"
    pixels, index = stem.with_suffix(".rgb"), stem.with_suffix(".json")
    with filelock.FileLock(stem.with_suffix(".lock")):
        # The index is written last, so an interrupted decoding starts again.
        if not (index.exists() and pixels.exists()):
            index.unlink(missing_ok=True)
            files.write_json(index, _decode_into(pixels, source, side))
        summary = json.loads(index.read_text())
    report(source, summary["count"], summary["unreadable"])
    return Dataset(
        np.memmap(pixels, np.uint8, "r", shape=(summary["count"], side, side, 3)), content
    )


def evenly_spaced(total: int, most: int) -> np.ndarray:
    """Up to `most` positions out of `total`, so that sorted classes are all represented."""
    count = min(total, most)
    return np.arange(count) * total // count
