"""What a study is made of."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from diffnat_jax import files

# Settings are chosen with one seed against one held-out split, and reported with others.
SEEDS = {"choose": (0,), "report": (1, 2, 3)}


@dataclasses.dataclass(frozen=True)
class Training:
    """One run for each seed. Equal trainings are run once, whichever comparison asks."""

    data: str  # "photos", "few_photos" or "sketches"
    settings: Mapping[str, Any]  # over the base config, by dotted key
    start: "Training | None" = None  # fine-tunes that training's run of the same seed

    @property
    def key(self) -> str:
        return files.digest(self.data, self.settings, self.start and self.start.key)[:8]

    def but(self, settings: Mapping[str, Any]) -> "Training":
        return dataclasses.replace(self, settings={**self.settings, **settings})


@dataclasses.dataclass(frozen=True)
class Arm:
    """A training, and how its images are drawn."""

    name: str
    training: Training
    sampler: str
    steps: int
    num: int
    sdedit: bool = False  # from stroke paintings of held-out images, not from noise


@dataclasses.dataclass(frozen=True)
class Comparison:
    name: str
    split: str  # "choose" or "report"
    arms: tuple[Arm, ...]  # the first is the control
