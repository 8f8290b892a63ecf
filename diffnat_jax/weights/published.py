"""The published files that evaluation needs: from their makers' hosts, checked and cached."""

import dataclasses
import hashlib
import logging
import os
import shutil
import urllib.request
import zipfile
from pathlib import Path

import numpy as np

from diffnat_jax import files
from diffnat_jax.errors import UserError, first_line
from diffnat_jax.weights import hub

log = logging.getLogger(__name__)

_HUB = "https://huggingface.co/"


class WeightsUnavailable(UserError):
    """The file is not here, and could not be downloaded."""


def _is_cut_short(path: Path, suffix: str) -> bool:
    """An .npz is a zip, whose index comes last."""
    return suffix == ".npz" and not zipfile.is_zipfile(path)


@dataclasses.dataclass(frozen=True)
class Published:
    url: str
    sha256: str  # empty if its makers publish none

    @property
    def local_path(self) -> Path:
        """Where a user may put the file. Hub files share names, so theirs is in a folder."""
        parts = self.url.split("/")
        name = f"{parts[4]}/{parts[-1]}" if self.url.startswith(_HUB) else parts[-1]
        folder = os.environ.get("DIFFNAT_WEIGHTS") or files.cache_dir("weights")
        return Path(folder).expanduser() / name

    def fetch(self) -> tuple[Path, str]:
        """The file and its SHA-256."""
        path = self.local_path
        if not path.exists() or _is_cut_short(path, path.suffix):
            try:
                path = self._download()
            except Exception as error:  # the two HTTP libraries share no base class
                raise WeightsUnavailable(
                    f"{self.url} could not be downloaded ({first_line(error)}). Get it elsewhere "
                    f"and put it at {self.local_path}."
                ) from error
        return path, self._verified(path)

    def tensors(self) -> tuple[dict[str, np.ndarray], str]:
        path, digest = self.fetch()
        return hub.read_tensors(path), digest

    def _verified(self, path: Path) -> str:
        with path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        if self.sha256 and digest != self.sha256:
            raise UserError(
                f"{path} is not the published file: its SHA-256 begins {digest[:12]}, not "
                f"{self.sha256[:12]}. Replace it with {self.url}."
            )
        return digest

    def _download(self) -> Path:
        if self.url.startswith(_HUB):
            import huggingface_hub

            repository, name = self.url.removeprefix(_HUB).split("/resolve/main/")
            return Path(huggingface_hub.hf_hub_download(repository, name))
        if os.environ.get("DIFFNAT_OFFLINE", "0") not in ("", "0"):
            raise OSError("DIFFNAT_OFFLINE is set")
        with files.replacing(self.local_path) as scratch:
            with urllib.request.urlopen(self.url, timeout=20) as reply, scratch.open("wb") as out:
                log.info("Downloading %s", self.url)
                shutil.copyfileobj(reply, out)
            if reply.length or _is_cut_short(Path(scratch), self.local_path.suffix):
                raise OSError("the download was cut short")
            self._verified(Path(scratch))
        return self.local_path


_LPIPS = (
    "https://raw.githubusercontent.com/richzhang/PerceptualSimilarity/master/lpips/weights/v0.1"
)

FILES = {
    "dinov2": Published(
        f"{_HUB}facebook/dinov2-small/resolve/main/model.safetensors",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
    "resnet50": Published(
        f"{_HUB}microsoft/resnet-50/resolve/main/model.safetensors",
        "9c6061af1f450bb0847e529fd742aa5066017be379c71bbf5546b198e5b13a1e",
    ),
    "clip": Published(
        f"{_HUB}openai/clip-vit-base-patch32/resolve/main/pytorch_model.bin",
        "a63082132ba4f97a80bea76823f544493bffa8082296d62d71581a4feff1576f",
    ),
    "clip_tokenizer": Published(
        f"{_HUB}openai/clip-vit-base-patch32/resolve/main/tokenizer.json",
        "b556ac8c99757ffb677208af34bc8c6721572114111a6e0aaf5fa69ff0b8d842",
    ),
    "dino": Published(
        "https://dl.fbaipublicfiles.com/dino/dino_deitsmall16_pretrain/dino_deitsmall16_pretrain.pth",
        "1566d50496f27f52f07fea6094fa29b2fdd6fae89da65bdd3ebc3b24ef6b7eb7",
    ),
    "inception": Published(
        "https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights/"
        "pt_inception-2015-12-05-6726825d.pth",
        "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2",
    ),
    "alex": Published(
        "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
        "7be5be791159472b1fbf3c69796f7cb30dca7ad8466c2df70058c37116cdee02",
    ),
    "vgg": Published(
        "https://download.pytorch.org/models/vgg16-397923af.pth",
        "397923af8e79cdbb6a7127f12361acd7a2f83e06b05044ddf496e83de57a5bf0",
    ),
    "lpips_alex": Published(
        f"{_LPIPS}/alex.pth", "df73285e35b22355a2df87cdb6b70b343713b667eddbda73e1977e0c860835c0"
    ),
    "lpips_vgg": Published(
        f"{_LPIPS}/vgg.pth", "a78928a0af1e5f0fcb1f3b9e8f8c3a2a5a3de244d830ad5c1feddc79b8432868"
    ),
    "prompts": Published(
        "https://raw.githubusercontent.com/google/dreambooth/main/dataset/prompts_and_classes.txt",
        "f632a5bdb41c3909ce22a0aefcea14432c0897e8db14ab845e68850af5ada486",
    ),
    # Its makers publish no checksum, so only the digest in each result's protocol identifies it.
    "musiq": Published("https://storage.googleapis.com/gresearch/musiq/koniq_ckpt.npz", ""),
}
