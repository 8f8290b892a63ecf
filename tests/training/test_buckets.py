import json
import os
import signal
import subprocess
import sys

import numpy as np

import diffnat_jax
from tests import helpers
from tests.bucket import bucket


def test_a_run_and_its_images_in_a_bucket_resume_on_another_machine(run, photos, tmp_path):
    def diffnat(machine, *command):
        with helpers.process(
            command, **environment, DIFFNAT_CACHE=str(tmp_path / machine)
        ) as child:
            return helpers.finish(child)

    with bucket({f"photos/all/{p.name}": p.read_bytes() for p in photos.iterdir()}) as (
        objects,
        environment,
    ):
        for machine, steps in (("first", 10), ("second", 20)):
            diffnat(
                machine,
                *helpers.train_command(
                    "gs://bucket/run", "gs://bucket/photos", {"train.steps": steps}
                ),
            )
        diffnat("third", "sample", "gs://bucket/run", "--num=8", "--out", tmp_path / "samples")

    np.testing.assert_array_equal(
        helpers.read_images(tmp_path / "samples"), diffnat_jax.load(run).sample(8)
    )
    rows = map(json.loads, objects["run/metrics.jsonl"][0].splitlines())
    assert [(r["step"], r["loss"]) for r in rows] == [
        (r["step"], r["loss"]) for r in helpers.logged(run)
    ]
    assert sum(name.startswith("run/tensorboard/events") for name in objects) == 2


def test_a_reader_sees_what_is_written_after_it_listed_a_folder():
    script = (
        "from diffnat_jax import files; run = files.locate('gs://bucket/run')\n"
        "print(files.entries(run), flush=True); input()\n"
        "print(files.entries(run), (run / 'prior.npy').exists()); raise SystemExit"
    )
    with bucket({"run/run.json": b"{}"}) as (objects, environment):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-c", script]
        with subprocess.Popen(command, env=os.environ | environment, **pipes) as child:
            assert child.stdout.readline() == "['run.json']\n"
            objects["run/prior.npy"] = b"new", 99
            assert child.communicate("\n")[0] == "['prior.npy', 'run.json'] True\n"


def test_one_machine_at_a_time_trains_in_a_bucket(run, photos, tmp_path):
    contents = {f"run/{p.relative_to(run)}": p.read_bytes() for p in run.rglob("*") if p.is_file()}
    quick = "from diffnat_jax.training import lease; lease.RENEWAL, lease.EXPIRY = 0.3, 4"

    def machine(name, steps):
        settings = {"train.steps": steps, "train.checkpoint_every": 1_000_000}
        command = helpers.train_command("gs://bucket/run", photos, settings)
        cache = str(tmp_path / name)
        return helpers.process(command, prelude=quick, **environment, DIFFNAT_CACHE=cache)

    def is_training():
        return any(
            path.read_text().count("\n") > 5 for path in tmp_path.glob("*/*/*/metrics.jsonl")
        )

    with bucket(contents) as (objects, environment), machine("first", 1_000_000) as first:
        helpers.wait_for(is_training, first)
        with machine("second", 25) as second:
            assert "Another machine is training" in helpers.finish(second, 1)[1]
        first.send_signal(signal.SIGSTOP)  # as silent as a machine that has died
        with machine("third", 25) as third:
            assert "Trained to step 25" in helpers.finish(third)[1]
        first.send_signal(signal.SIGCONT)
        first.send_signal(signal.SIGTERM)
        assert "has taken over" in helpers.finish(first, 1)[1]
    steps = {name.split("/")[2] for name in objects if name.startswith("run/checkpoints/")}
    assert steps - {""} == {"10", "20", "25"} and "run/.lease" not in objects
    assert json.loads(objects["run/metrics.jsonl"][0].splitlines()[-1])["step"] == 25
