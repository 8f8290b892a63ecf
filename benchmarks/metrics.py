"""FD-DINOv2 and FID from files to score, beside transformers and pytorch-fid.

Each side starts with its weights loaded and, for us, compiled. Speed does not depend on the
weights' values, so Inception's are random on both sides, and no score is shown.
"""

import argparse
import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pytorch_fid.fid_score
import pytorch_fid.inception
import torch
import transformers
from PIL import Image
from torchvision import transforms

from benchmarks.common import Found, medians, print_header, print_row
from diffnat_jax import parallel
from diffnat_jax.data import images
from diffnat_jax.data.sources import open_source
from diffnat_jax.evaluation import image_sets
from diffnat_jax.evaluation.extractors import EXTRACTORS, Extractor, Options
from diffnat_jax.evaluation.metrics import METRICS
from diffnat_jax.evaluation.scoring import Scorer
from diffnat_jax.weights.published import Published

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def ours(scorer: Scorer, folders: list[Path]) -> Any:
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, DIFFNAT_CACHE=empty):
        found = [scorer.features(image_sets.from_source(open_source(str(f)))) for f in folders]
    return scorer.score(found[0], found[1]).values


@torch.inference_mode()
def theirs(network: Callable[[Any], Any], prepare: Any, folders: list[Path]) -> float:
    moments = []
    for folder in folders:
        dataset = pytorch_fid.fid_score.ImagePathDataset(sorted(folder.iterdir()), prepare)
        loader = torch.utils.data.DataLoader(
            dataset, *([128] if DEVICE == "cuda" else [8]), num_workers=8 * (DEVICE == "cuda")
        )
        found = (
            torch.cat([network(batch.to(DEVICE)).flatten(1).cpu() for batch in loader])
            .double()
            .numpy()
        )
        moments.append((found.mean(0), np.cov(found.T)))
    (mean_1, cov_1), (mean_2, cov_2) = moments
    # torchmetrics' form, which is faster than pytorch-fid's sqrtm.
    overlap = torch.linalg.eigvals(torch.tensor(cov_1 @ cov_2)).sqrt().real.sum().item()
    return ((mean_1 - mean_2) ** 2).sum() + np.trace(cov_1 + cov_2) - 2 * overlap


def dinov2() -> tuple[Extractor, Any, Any]:
    network = transformers.AutoModel.from_pretrained("facebook/dinov2-small").to(DEVICE)
    steps = [transforms.Resize((224, 224), Image.Resampling.BICUBIC), transforms.ToTensor()]
    prepare = transforms.Compose([*steps, transforms.Normalize([0.45] * 3, [0.225] * 3)])
    return EXTRACTORS["dinov2"](Options()), lambda x: network(x).pooler_output, prepare


def inception() -> tuple[Extractor, Any, Any]:
    with (
        mock.patch.object(pytorch_fid.inception, "load_state_dict_from_url"),
        mock.patch.object(torch.nn.Module, "load_state_dict"),
    ):
        whole = pytorch_fid.inception.fid_inception_v3()
    for layer in whole.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    tensors = {name: tensor.numpy() for name, tensor in whole.state_dict().items()}
    with mock.patch.object(Published, "tensors", return_value=(tensors, "random")):
        extractor = EXTRACTORS["inception"](Options())
    with mock.patch.object(pytorch_fid.inception, "fid_inception_v3", return_value=whole):
        network = (
            pytorch_fid.inception.InceptionV3().eval().to(DEVICE, memory_format=torch.channels_last)
        )
    return extractor, lambda x: network(x)[0], transforms.ToTensor()


NETWORKS = {"fd_dinov2": dinov2, "fid": inception}


def main() -> Found:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num", type=int, default=100, help="images in each of the two sets")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    parallel.keep_freed_memory()
    print(parallel.start())
    torch.backends.cudnn.allow_tf32 = False  # metrics are computed in full float32
    print_header("Metric", "Images", "Ours (s)", "PyTorch (s)", "Ratio")
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        folders, random = [Path(scratch, name) for name in "ab"], np.random.default_rng(0)
        for folder in folders:
            pixels = random.integers(0, 256, (arguments.num, 64, 64, 3), np.uint8)
            images.save_all([folder / f"{i}.png" for i in range(len(pixels))], pixels)
        for name, load in NETWORKS.items():
            extractor, network, prepare = load()
            with mock.patch.dict(EXTRACTORS, {METRICS[name].extractor: lambda _, x=extractor: x}):
                scorer = Scorer([name], Options())
            calls = (
                functools.partial(ours, scorer, folders),
                functools.partial(theirs, network, prepare, folders),
            )
            mine, other = medians(calls, arguments.rounds)
            found[name] = f"{other / mine:.2f}×"
            print_row(name, f"2 × {arguments.num}", mine, other, found[name])
    return found


if __name__ == "__main__":
    main()
