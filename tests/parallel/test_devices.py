"""What differs from card to card, with stand-ins for the cards."""

import os
import subprocess
import sys
import types

import jax
import pytest

from diffnat_jax import parallel
from diffnat_jax.parallel import devices
from tests import helpers

# Stands in for Python under scripts/demo.sh: it has a card, and notes what it is asked to run.
FAKE_PYTHON = """#!/bin/sh
case "$*" in
  *installed_accelerator*) echo "an NVIDIA GPU" ;;
  *idle_accelerator*) echo "jax[cuda12]" ;;
  *pip*) echo "$*" >> "$NOTES"; exit "$PIP_STATUS" ;;
  *) echo "$1 on ${JAX_PLATFORMS:-card $CUDA_VISIBLE_DEVICES}" >> "$NOTES"
     [ "$JAX_PLATFORMS" = cpu ] || exit "$CARD_STATUS" ;;
esac
"""


def card(capability):
    found = types.SimpleNamespace(platform="gpu", device_kind="card", compute_capability=capability)
    return parallel.compiling_for([found])


@pytest.mark.parametrize("asked", ["auto", "bfloat16"])
@pytest.mark.parametrize(
    ("capability", "dtype", "cudnn"),
    [
        ("7.0", "float32", False),
        ("7.5", "float32", False),
        ("8.0", "bfloat16", True),
        ("10.0", "bfloat16", True),
        ("gfx90a", "bfloat16", False),
    ],
)
def test_a_card_gets_bfloat16_only_if_it_has_it(asked, capability, dtype, cudnn):
    with card(capability):
        assert (parallel.compute_dtype(asked), parallel.has_cudnn()) == (dtype, cudnn)


@pytest.fixture
def any_platform(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    jax.devices()
    jax.config.update("jax_platforms", "")
    yield
    jax.config.update("jax_platforms", "cpu")


@pytest.mark.parametrize(
    ("files", "refused"),
    [
        (["/dev/nvidiactl"], True),
        (["/dev/dxg", "/usr/lib/wsl/lib/libcuda.so.1"], True),
        (["/dev/dxg"], False),
    ],
)
def test_an_idle_nvidia_card_is_refused_with_this_pythons_pip(
    files, refused, any_platform, monkeypatch
):
    monkeypatch.setattr(os.path, "exists", lambda path: path in files)
    monkeypatch.setattr(devices.Path, "exists", lambda path: str(path) in files)
    if not refused:
        assert "cpu" in parallel.start()
        return
    message = helpers.refusal("kurtosis", "photos")
    assert f"{sys.executable} -m pip install 'jax[cuda12]=={jax.__version__}'" in message
    jax.config.update("jax_platforms", "cpu")
    assert "cpu" in parallel.start()


@pytest.mark.parametrize(
    ("pip_status", "card_status", "status", "ran"),
    [
        (0, 0, 0, ["train.py on card 2", "eval.py on card 2"]),
        (0, 134, 0, ["train.py on card 2", "train.py on cpu", "eval.py on cpu"]),
        (1, 1, 0, ["train.py on card 2", "train.py on cpu", "eval.py on cpu"]),
        (0, 130, 130, ["train.py on card 2"]),
    ],
    ids=["works", "crashes", "cannot be installed", "Ctrl-C"],
)
def test_the_demo_uses_a_card_and_never_fails_for_it(
    pip_status, card_status, status, ran, tmp_path
):
    (python := tmp_path / "python").write_text(FAKE_PYTHON)
    python.chmod(0o755)
    environment = {"PATH": os.environ["PATH"], "NOTES": str(tmp_path / "notes")}
    environment |= {"PIP_STATUS": str(pip_status), "CARD_STATUS": str(card_status)}
    result = subprocess.run(
        ["sh", helpers.ROOT / "scripts/demo.sh", python],
        env=environment | {"CUDA_VISIBLE_DEVICES": "2,3,4"},
    )
    assert result.returncode == status
    assert (tmp_path / "notes").read_text().splitlines() == [
        "-m pip install --quiet jax[cuda12]",
        *ran,
    ]
