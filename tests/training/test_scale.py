"""Many devices give what one device gives."""

import json

import numpy as np
import orbax.checkpoint as ocp

import diffnat_jax
from tests import helpers
from tests.helpers import assert_same_training, finish, process, state, train, train_command

# Prints what one device holds of the state, as a share of the whole.
SHARES = """
import jax, json
from diffnat_jax.training.step import Trainer
from diffnat_jax.arrays import size_in_bytes
to_whole = Trainer.to_whole
def spy(self, state):
    one = jax.tree.map(lambda x: x.addressable_shards[0].data, state)
    pairs = zip(one[1:4], self.whole_shapes[1:4])
    print(json.dumps([size_in_bytes(own) / size_in_bytes(whole) for own, whole in pairs]))
    return to_whole(self, state)
Trainer.to_whole = spy
"""


def test_device_count_accumulation_and_remat_change_nothing(run, photos, tmp_path):
    settings = {"train.accumulate": 2, "train.remat": True, "train.steps": 10}
    with process(train_command(tmp_path, photos, settings), JAX_NUM_CPU_DEVICES="4") as child:
        assert "4 × cpu" in finish(child)[1]
    assert_same_training(tmp_path, run, 10)
    assert_same_training(train(tmp_path, photos), run, 20)


def test_eight_devices_each_hold_an_eighth_of_muon_and_the_average(photos, tmp_path):
    """It starts on one device, so the checkpoint is read into pieces and written from them."""
    settings = {"optimizer.name": "muon", "optimizer.clip_norm": 0.1, "kc.weight": 0}
    whole = train(tmp_path / "whole", photos, settings | {"train.steps": 10})
    split = train(tmp_path / "split", photos, settings | {"train.steps": 5})
    command = train_command(split, photos, settings | {"train.steps": 10})
    with process(command, prelude=SHARES, JAX_NUM_CPU_DEVICES="8") as child:
        params, ema, optimizer = json.loads(finish(child)[0])
    assert params == 1 and 1 / 8 < ema < 0.18 and 1 / 8 < optimizer < 0.22  # vectors are not cut
    ours, theirs = state(split), state(whole)
    assert helpers.relative_error(ours.optimizer, theirs.optimizer) < 1e-5
    for name in ("conv_in", "down_blocks.0.resnets.0", "time_embedding.linear_1"):
        kernels = [x.ema[name].get("conv2", x.ema[name])["kernel"] for x in (ours, theirs)]
        assert helpers.relative_error(*kernels) < 1e-3
    plain = ocp.PyTreeCheckpointer().restore(split / "checkpoints/10/ema")
    helpers.assert_same_bits(plain, ours.ema)


def test_a_run_from_one_device_samples_the_same_on_three(run, tmp_path):
    with process(["sample", run, "--num=8", "--out", tmp_path], JAX_NUM_CPU_DEVICES="3") as child:
        finish(child)
    assert (
        np.abs(helpers.read_images(tmp_path).astype(int) - diffnat_jax.load(run).sample(8)).max()
        <= 1
    )
