"""A source decoded once into one file of pixels, keyed by its content and mapped into memory."""

import functools
import hashlib
import json
import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock
import fsspec
import numpy as np
from etils import epath
from PIL import Image

from diffnat_jax import files, progress
from diffnat_jax.data import images
from diffnat_jax.data.dataset import Dataset, Fields
from diffnat_jax.data.source import Source, decoded, report
from diffnat_jax.data.threads import map_in_threads
from diffnat_jax.errors import require

DECODING_VERSION = 1  # raise it when the same files give other pixels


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


def _decode_into(path: Path, source: Source, shape: tuple[int, int, int]) -> dict[str, Any]:
    height, width, channels = shape
    needed, free = source.count * math.prod(shape), shutil.disk_usage(path.parent).free
    require(
        needed < free,
        f"{source.name} at {width}×{height} needs {needed / 1e9:.1f} GB in {path.parent}, which "
        f"has {free / 1e9:.1f} GB free. Make room, or set DIFFNAT_CACHE to a larger disk.",
    )

    def prepare(image: Image.Image) -> np.ndarray:
        return images.as_array(images.fitted(image, (height, width)), channels)

    unreadable: list[str] = []
    entries = progress.counting("Decoding", source.count, source.entries())
    with path.open("wb") as stream:
        for _, pixels in decoded(entries, prepare, unreadable, max(height, width)):
            stream.write(pixels.tobytes())
        os.fsync(stream)
    return {"count": source.count - len(unreadable), "unreadable": unreadable}


def load_dataset(source: Source, shape: tuple[int, int, int]) -> Dataset:
    """With every image as (height, width, channels)."""
    content = content_digest(source)
    stem = files.cache_dir("images") / f"{content}-{'x'.join(map(str, shape))}-v{DECODING_VERSION}"
    pixels, index = stem.with_suffix(".rgb"), stem.with_suffix(".json")
    with filelock.FileLock(stem.with_suffix(".lock")):
        # The index is written last, so an interrupted decoding starts again.
        if not (index.exists() and pixels.exists()):
            index.unlink(missing_ok=True)
            files.write_json(index, _decode_into(pixels, source, shape))
        summary = json.loads(index.read_text())
    report(source, summary["count"], summary["unreadable"])
    mapped = np.memmap(pixels, np.uint8, "r", shape=(summary["count"], *shape))
    return Dataset(Fields(mapped), content)
