"""A damaged cache rebuilds itself, and nothing is cached of a failure that may pass."""

import errno
import json
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

from diffnat_jax import UserError
from diffnat_jax.data import folders, source
from diffnat_jax.data.cache import load_dataset
from diffnat_jax.data.sources import open_source
from tests import helpers

PIXELS = helpers.crops(3, 8)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DIFFNAT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def load(folder, side=8, most=0):
    return load_dataset(open_source(folder), (side, side, 3), most).fields.pixels


@pytest.mark.parametrize(
    "damage",
    [lambda x: b"", lambda x: x[: len(x) // 2], lambda x: b"[]"],
    ids=["emptied", "cut", "other"],
)
def test_every_file_of_the_cache_is_rebuilt(damage, cache, run, tmp_path):
    workdir = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("eval"))
    folders = [helpers.write_images(tmp_path / str(i), helpers.crops(3, 8, i)) for i in (0, 1)]
    commands = [
        ["eval", "--workdir", workdir, "--metrics=kurtosis", "--reference", x] for x in folders
    ]
    before = [helpers.diffnat_json(*command) for command in commands]
    assert before[0]["kurtosis_spread_reference"] != before[1]["kurtosis_spread_reference"]
    for pattern in (
        "digests/*",
        "images/*.rgb",
        "images/*.json",
        "features/*/*.npy",
        "features/*/*.json",
        "../run/eval/*/scores.json",
    ):
        for path in (paths := list(cache.glob(pattern))):
            path.write_bytes(damage(path.read_bytes()))
        assert paths and [helpers.diffnat_json(*command) for command in commands] == before


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (Image, "open", MemoryError()),
        (folders, "_read_file", OSError(errno.EIO, "the server is away")),
    ],
)
def test_a_passing_failure_is_not_held_against_a_photo(
    owner, name, error, cache, tmp_path, monkeypatch
):
    def fail(*_):
        raise error

    folder = helpers.write_images(tmp_path / "photos", PIXELS)
    with monkeypatch.context() as patch, pytest.raises(type(error)):
        patch.setattr(owner, name, fail)
        load(folder)
    np.testing.assert_array_equal(load(folder), PIXELS)


def test_scores_of_an_earlier_model_do_not_stay_beside_the_new_ones(sr_run, tmp_path):
    workdir = shutil.copytree(sr_run, tmp_path / "run", ignore=shutil.ignore_patterns("eval"))

    def scores(metric):
        folder = helpers.diffnat_json("eval", "--workdir", workdir, f"--metrics={metric}")["folder"]
        return json.loads((workdir / folder / "scores.json").read_text()).keys() & {"psnr", "ssim"}

    assert (scores("psnr"), scores("ssim")) == ({"psnr"}, {"psnr", "ssim"})
    shutil.rmtree(workdir / "checkpoints/20")
    (workdir / "checkpoints/10").rename(workdir / "checkpoints/20")
    assert scores("ssim") == {"ssim"}


def test_images_that_are_far_too_small_are_left_out_and_the_enlarged_counted(
    tmp_path, photos, capsys
):
    sizes = [(1, 1), (1, 900), (4, 6), (8, 8)]
    folder = helpers.write_images(
        tmp_path / "photos", [np.zeros((*size, 3), np.uint8) for size in sizes]
    )
    helpers.train(tmp_path / "run", folder, {"train.steps": 1})
    said = capsys.readouterr().err
    assert "2 images are left out" in said and "000000.png, 000001.png" in said
    assert "1 images are smaller" in said and "2 images used" in said
    assert len(load(folder)) == 4  # as for a run of format 1
    with pytest.raises(UserError, match=r"raise data\.most_enlargement"):
        load(folder, 64, most=4)


def test_a_member_of_a_zip_past_the_limit_is_not_inflated(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MOST_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("huge.png", bytes(2000))
    monkeypatch.setattr(zipfile.ZipExtFile, "read", None)
    with pytest.raises(UserError, match=r"huge\.png: over the limit"):
        load(tmp_path / "a.zip")
