"""Model files from a folder or the Hugging Face hub."""

import json
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffnat_jax.errors import UserError, first_line, require
from diffnat_jax.models import torch_files


def folder(name: str, patterns: Sequence[str]) -> Path:
    """`name` if it is a folder; else that hub model's files that match, downloaded once."""
    if (path := Path(name).expanduser()).is_dir():
        return path
    require(
        re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not path.parent.is_dir(),
        f"{name} is neither a folder nor the name of a hub model (OWNER/NAME).",
    )
    import huggingface_hub

    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=list(patterns)))
    except Exception as error:  # the hub's client and its HTTP library share no base class
        raise UserError(
            f"{name} is not a folder, and https://huggingface.co/{name} could not be downloaded: "
            f"{first_line(error)}"
        ) from error


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {first_line(error)}") from error


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """A safetensors, NumPy or PyTorch file. None of them can run code."""
    import safetensors.numpy

    if path.suffix in (".bin", ".pth"):
        return torch_files.read(path)
    try:
        return dict(np.load(path)) if path.suffix == ".npz" else safetensors.numpy.load_file(path)
    except (OSError, ValueError, zipfile.BadZipFile, safetensors.SafetensorError) as error:
        raise UserError(f"Cannot read {path}: {first_line(error)}") from error
