"""MUSIQ beside pyiqa's network, fed by TensorFlow's own resizing and patching.

That port departs from the makers' code in its resizing, its GELU and the deviation that
standardises its kernels. Each is set back here.
"""

import functools
import importlib
import importlib.util
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from tests import helpers
from tests.parity.torch_helpers import perturbed


def ported_network():
    """pyiqa's package imports dozens of other models and their libraries, so it is bypassed."""
    root = Path(importlib.util.find_spec("pyiqa").origin).parent
    stubs = {name: mock.MagicMock() for name in ("pyiqa.utils.registry", "pyiqa.archs.arch_util")}
    stubs["pyiqa.utils.registry"].ARCH_REGISTRY.register = lambda: lambda kind: kind
    stubs["pyiqa.archs.arch_util"].dist_to_mos = lambda scores: scores
    for name in ("", ".archs", ".data", ".matlab_utils"):
        stubs[f"pyiqa{name}"] = mock.Mock(
            ["__path__"], __path__=[str(root / name[1:])], __spec__=None
        )
    with mock.patch.dict(sys.modules, stubs):
        sys.modules["pyiqa.matlab_utils"] = importlib.import_module("pyiqa.matlab_utils.padding")
        network = importlib.import_module("pyiqa.archs.musiq_arch").MUSIQ(pretrained=False)
    for layer in network.modules():
        if isinstance(layer, torch.nn.GELU):
            layer.approximate = "tanh"
    torch.nn.init.normal_(network.transformer_encoder.cls)
    return perturbed(network).train()  # in this mode it takes patches, and it has no dropout


def makers_layout(state):
    renames = {
        "transformer_encoder.transformer.": "Transformer.",
        "transformer_encoder.": "Transformer.",
        "block1.": "block1.unit1.",
        ".norm1.": ".LayerNorm_0.",
        ".attention.": ".MultiHeadDotProductAttention_1.",
        ".norm2.": ".LayerNorm_2.",
        ".mlp.fc1.": ".MlpBlock_3.Dense_0.",
        ".mlp.fc2.": ".MlpBlock_3.Dense_1.",
        "position_emb": "pos_embedding",
        ".scale_emb": ".scale_embedding",
    }
    for name, tensor in state.items():
        key, value = (
            functools.reduce(lambda k, pair: k.replace(*pair), renames.items(), name),
            tensor.numpy(),
        )
        if key.endswith("weight"):
            key = key.replace("weight", "scale" if value.ndim == 1 else "kernel")
            value = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T
        if "gn" in key:
            value = value.reshape(1, 1, 1, -1)
        elif "Attention" in key and ".out." not in key:
            value = value.reshape(*value.shape[:-1], 6, 64)
        elif key.endswith("out.kernel"):
            value = value.reshape(6, 64, 384)
        elif key.endswith("scale_embedding"):
            value = value[None]
        yield f"opt/target/{key.replace('.', '/')}", value


def patches(pixels):
    import tensorflow as tf

    image, rows = pixels[None] / np.float32(127.5) - 1, []
    sizes = [
        np.round(np.multiply(pixels.shape[:2], side / max(pixels.shape))).astype(int)
        for side in (224, 384)
    ]
    for scale, version in enumerate(
        [*(tf.image.resize(image, s, "gaussian") for s in sizes), image]
    ):
        window = [1, 32, 32, 1]
        cut = tf.image.extract_patches(version, window, window, [1] * 4, "SAME").numpy()[0]
        cells = tf.compat.v1.image.resize_nearest_neighbor(
            np.arange(100).reshape(1, 10, 10, 1), cut.shape[:2]
        )
        channels_first = cut.reshape(-1, 1024, 3).swapaxes(1, 2).reshape(-1, 3072)
        ones = np.ones(len(channels_first))
        rows.append(np.column_stack([channels_first, np.ravel(cells), scale * ones, ones]))
    return torch.tensor(np.concatenate(rows), dtype=torch.float32)[None]


@torch.no_grad()
@pytest.mark.parametrize("size", [(32, 32), (270, 450)])
def test_musiq(size, publish, tmp_path, monkeypatch):
    network, pixels = ported_network(), helpers.crops(1, size[0], width=size[1])
    publish("musiq", lambda path: np.savez(path, **dict(makers_layout(network.state_dict()))))
    monkeypatch.setattr(
        torch.Tensor, "std", functools.partialmethod(torch.Tensor.std, correction=0)
    )
    ours = helpers.diffnat_json(
        "score", helpers.write_images(tmp_path / "a", pixels), "--metrics=musiq"
    )
    assert ours["musiq"] == pytest.approx(network(patches(pixels[0])).item(), rel=1e-4)
