import dataclasses
import hashlib

import pytest
import torch

from diffnat_jax.weights import published


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Stands a file with random weights in for a published one that cannot be had."""
    monkeypatch.setenv("DIFFNAT_WEIGHTS", str(tmp_path / "weights"))

    def stand_in(name, write):
        file = published.FILES[name]
        file.local_path.parent.mkdir(parents=True, exist_ok=True)
        write(file.local_path)
        digest = hashlib.sha256(file.local_path.read_bytes()).hexdigest()
        monkeypatch.setitem(published.FILES, name, dataclasses.replace(file, sha256=digest))

    return stand_in
