"""The files of a run. docs/runs.md describes the format."""

import contextlib
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from diffnat_jax import files
from diffnat_jax.errors import UserError, require
from diffnat_jax.training.lease import Lease
from diffnat_jax.training.migrations import FORMAT_VERSION

_WRITTEN = frozenset(
    [
        "checkpoints",
        "eval",
        "metrics.jsonl",
        "parameters.txt",
        "prior.npy",
        "samples",
        "tensorboard",
    ]
)


class RunDirectory:
    def __init__(self, path: files.PathLike) -> None:
        self.path = files.locate(path)
        self.checkpoints = self.path / "checkpoints"
        self._description = self.path / "run.json"
        self._prior = self.path / "prior.npy"
        self._lease: Lease | None = None

    def __str__(self) -> str:
        return os.fspath(self.path)

    @property
    def local(self) -> Path:
        """Where files are locked and appended to, neither of which a bucket can do."""
        if files.is_remote(self.path):
            return files.cache_dir("remote-runs") / files.digest(str(self))
        return Path(self.path)

    def exists(self) -> bool:
        return self._description.exists()

    def description(self) -> dict[str, Any]:
        """`config`, as nested dictionaries, and `data`, the digest of the training images."""
        require(self.exists(), f"{self} is not a run directory: it has no run.json.")
        try:
            description = json.loads(self._description.read_text())
            version = description["format_version"]
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self._description} is damaged, or is not ours: {error}") from error
        require(
            version <= FORMAT_VERSION,
            f"{self} has format {version}, and this version reads up to {FORMAT_VERSION}. "
            "Upgrade diffnat_jax.",
        )
        return description

    def describe(self, config: dict[str, Any], data: str) -> None:
        description = {"format_version": FORMAT_VERSION, "config": config, "data": data}
        files.write_json(self._description, description)

    def require_ours(self) -> None:
        """Refuses a folder that is not a run and has files where a run would write."""
        require(self.path.is_dir() or not self.path.exists(), f"{self} is a file, not a folder.")
        clashes = [] if self.exists() else _WRITTEN.intersection(files.entries(self.path))
        require(
            not clashes,
            f"{self} is not a run directory but has {', '.join(sorted(clashes))}, which training "
            "would overwrite. Choose another --workdir.",
        )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps a second trainer out. The system drops the lock however the process ends."""
        self.local.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.local / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(
                f"Another process is training in {self}. Stop it, or choose another --workdir."
            ) from None
        lease = Lease(str(self)) if files.is_remote(self.path) else contextlib.nullcontext()
        with lock, lease as self._lease:
            yield

    def require_still_locked(self) -> None:
        if self._lease:
            self._lease.require_held()

    def write_prior(self, memory: np.ndarray | None) -> None:
        if memory is None:
            self._prior.unlink(missing_ok=True)
        else:
            files.write_array(self._prior, memory)

    def read_prior(self) -> np.ndarray | None:
        return np.load(io.BytesIO(self._prior.read_bytes())) if self._prior.exists() else None
