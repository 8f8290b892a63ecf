"""A source decoded once into a file of squares, keyed by its content and mapped into memory."""

import dataclasses
import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock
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


def _stamp(path: epath.Path) -> Any:
    """Changes whenever the file does, and costs far less than reading it."""
    try:
        if files.is_remote(path):
            return os.fspath(path), path.stat().length, path.stat().mtime
        stat = Path(path).stat()
        return os.fspath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    except OSError:
        return None


def _file_digest(path: epath.Path) -> str | None:
    hasher = hashlib.sha256()
    try:
        with path.open("rb") as stream:
            while block := stream.read(2**22):
                hasher.update(block)
    except OSError:  # decoding names it
        return None
    return hasher.hexdigest()


def files_digest(paths: Sequence[epath.Path], selection: Sequence[str] = ()) -> str:
    """Reads the files only if their sizes or times are new."""
    memo = files.cache_dir("digests") / files.digest([_stamp(path) for path in paths], selection)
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
