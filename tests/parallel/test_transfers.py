"""Work that runs eagerly, on one device, shows as a transfer that nobody asked for."""

import shutil

import jax
import pytest

from diffnat_jax import parallel
from diffnat_jax.objective.conditions import LowResolution
from tests import helpers, tiny_pipeline


@pytest.fixture
def guarded():
    jax.config.update("jax_transfer_guard", "disallow")  # for every thread
    yield
    jax.config.update("jax_transfer_guard", "allow")


def test_no_command_computes_eagerly(
    run, sr_run, lora_run, pipeline, photos, tmp_path, guarded, monkeypatch
):
    monkeypatch.setenv("DIFFNAT_CACHE", str(tmp_path / "cache"))
    helpers.train(tmp_path / "fresh", photos, {"train.steps": 5, "train.preview_every": 5})
    helpers.train(tmp_path / "fresh", photos)
    lora = shutil.copytree(lora_run, tmp_path / "lora")
    helpers.train(lora, photos, tiny_pipeline.settings(pipeline, train__steps=5), "lora_kc")
    for number, command in enumerate(
        [
            ["sample", run, "--num=8"],
            ["upscale", sr_run, photos / "000000.png"],
            ["sdedit", run, photos],
            ["export", run],
            ["backward", run],
            ["forward", photos / "000000.png", "--resolution=16"],
            ["compare", tmp_path / "fresh", "--metrics=kurtosis"],
        ]
    ):
        helpers.diffnat(*command, "--out", tmp_path / f"{number}.png")
    assert helpers.diffnat_json("eval", "--workdir", sr_run, "--metrics=psnr")["psnr"] > 10


def test_super_resolution_is_evaluated_a_batch_at_a_time(sr_run, tmp_path, monkeypatch):
    sizes, shrink = [], LowResolution.shrink

    def noting(condition, pixels):
        sizes.append(len(pixels))
        return shrink(condition, pixels)

    monkeypatch.setattr(LowResolution, "shrink", noting)
    monkeypatch.setattr(
        parallel, "cpu_or_accelerator", lambda cpu, _: 8 * 16**2 if cpu == 2**15 else cpu
    )
    many = helpers.write_images(tmp_path, helpers.crops(40, 16, seed=5))
    helpers.diffnat("eval", "--workdir", sr_run, "--metrics=psnr", "--reference", many, "--num=40")
    assert max(sizes) == 8
