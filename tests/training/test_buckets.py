import json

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
