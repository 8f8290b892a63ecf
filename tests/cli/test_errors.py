import re

import absl.logging
import pytest

from diffnat_jax import parallel
from tests import helpers
from tests.helpers import refusal, train_command


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"train.stpes": 5}, "Did you mean train.steps"),
        ({"process.prediction": "v"}, "process.isotropic.prediction"),
        ({"train.steps": "many"}, "must be a whole number"),
        ({"train.log_every": 0}, "train.log_every is 0"),
        ({"data.source": "/no/such/photos"}, "/no/such/photos does not exist"),
        ({"data.source": "https://example.com/a.zip"}, "neither a local path nor"),
        ({"data.resolution": 9}, "--config.data.resolution=10"),
        ({"train.accumulate": 3}, "--config.train.batch_size=9"),
        ({"process.name": "edgy"}, "choose from isotropic, edge"),
        ({"process.edge.tau": "one"}, "would do nothing"),
        ({"process.isotropic.schedule": "x"}, "process.isotropic.schedule is 'x'"),
        ({"process.name": "inverse_heat", "kc.weight": 1e-4}, "has none"),
        ({"process.name": "blue_noise", "sample.sampler": "heun"}, "choose from euler"),
        ({"lpips.weight": 1, "data.resolution": 16}, "vgg16-397923af.pth could not be downloaded"),
    ],
)
def test_a_bad_setting_is_explained_before_anything_is_written(
    tmp_path, photos, settings, expected
):
    assert expected in refusal(*train_command(tmp_path / "run", photos, settings))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("", "holds nothing"),
        ("a.txt", "only other files"),
        ("a.jpg", "a.jpg: not an image"),
        ("a.zip", "not a whole zip"),
    ],
)
def test_a_dataset_without_images(tmp_path, name, expected):
    (folder := tmp_path / "photos").mkdir()
    if name:
        (folder / name).write_text("text")
    source = folder / name if name.endswith("zip") else folder
    assert expected in refusal(*train_command(tmp_path / "run", source))


def test_a_batch_that_does_not_divide_over_the_devices(tmp_path, photos):
    with helpers.process(train_command(tmp_path, photos), JAX_NUM_CPU_DEVICES="3") as child:
        _, stderr = helpers.finish(child, code=1)
    assert stderr.splitlines()[0] == "Devices: 3 × cpu on 1 host"
    assert "--config.train.batch_size=9" in stderr


def test_a_typo_in_a_recipe(tmp_path):
    (tmp_path / "mine.py").write_text(helpers.TINY.read_text().replace("train.steps", "train.step"))
    assert "steps" in refusal("train", f"--config={tmp_path}/mine.py")
    assert "celeba_kc" in refusal("train", "--config=celeba")


def test_the_warnings_of_orbax_and_tfds_are_not_hidden(photos, caplog):
    helpers.diffnat("score", photos, "--reference", photos, "--metrics=psnr")
    absl.logging.warning("the disk is slow")
    assert "the disk is slow" in caplog.text


def test_running_out_of_memory_names_the_keys_that_help(tmp_path, photos):
    """Each layer's output takes 17 GB."""
    settings = {
        "data.resolution": 512,
        "model.multipliers": 1,
        "model.width": 256,
        "kc.weight": 0,
        "train.batch_size": 64,
        "data.most_enlargement": 0,
    }
    with helpers.process(
        train_command(tmp_path, photos, settings), prefix=["prlimit", f"--as={2**36}"]
    ) as child:
        _, stderr = helpers.finish(child, code=1)
    assert "out of memory" in stderr and "train.accumulate" in stderr and "train.remat" in stderr


def test_input_past_a_limit_is_refused_in_seconds_and_little_memory(run, photos, tmp_path):
    out = ["--out", tmp_path / "out"]
    commands = [
        train_command(tmp_path, photos, {"train.batch_size": 10**8}),
        train_command(tmp_path, photos, {"train.batch_size": 2**16, "data.resolution": 512}),
        train_command(tmp_path, photos, {"data.resolution": 10**5}),
        train_command(tmp_path, photos, {"model.width": 10**6}),
        ["sample", run, f"--num={10**9}", *out],
        ["sample", run, f"--batch-size={10**9}", *out],
        ["eval", "--workdir", run, f"--num={10**9}"],
        ["forward", photos / "000000.png", "--resolution=4000", "--out", tmp_path / "a.png"],
    ]
    script = (
        "from tests.helpers import refusal\n"
        f"commands = {[list(map(str, words)) for words in commands]}\n"
        "for command in commands: print(refusal(*command), end='')\n"
        # getrusage would give the peak of the process that this one was forked from.
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]); raise SystemExit"
    )
    with helpers.process([], prefix=["prlimit", "--cpu=60"], prelude=script) as child:
        *messages, kibibytes = helpers.finish(child)[0].splitlines()
    assert [bool(re.search("at most|limit is|from . to", x)) for x in messages] == [True] * 8
    assert int(kibibytes) < 2**20


def test_advice_on_memory_names_a_flag_that_the_command_has(run, photos, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise MemoryError

    monkeypatch.setattr(parallel.BatchMap, "batches", fail)
    assert "Lower --batch-size" in refusal("sample", run, "--out", tmp_path)
    fresh = helpers.write_images(tmp_path, helpers.crops(1, 8, seed=41))
    assert "Lower --resolution" in refusal("score", fresh, "--reference", fresh, "--metrics=psnr")


def test_wrong_models_steps_and_options(tmp_path, run, sr_run, photos):
    out = ["--out", tmp_path / "out"]
    assert "not a run directory" in refusal("eval", "--workdir", tmp_path)
    assert "it has [10, 20]" in refusal("eval", "--workdir", run, "--step=7")
    assert "choose from fid" in refusal("eval", "--workdir", run, "--metrics=fdi")
    assert "no prompt or original" in refusal("eval", "--workdir", run, "--metrics=psnr")
    assert "is not a model" in refusal("sample", tmp_path, *out)
    assert "neither a folder nor" in refusal("sample", tmp_path / "gone", *out)
    assert "takes no --prompt" in refusal("sample", run, "--prompt=a dog", *out)
    assert "diffnat upscale" in refusal("sample", sr_run, *out)
    assert "does not upscale" in refusal("upscale", run, photos, *out)
    assert "strength" in refusal("sdedit", run, photos, "--strength=1.5", *out)
    assert not (tmp_path / "out").exists()
