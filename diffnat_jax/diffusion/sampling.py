"""How images are drawn from a model."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from diffnat_jax.diffusion.process import Process
from diffnat_jax.errors import require, require_choice

MOST_IMAGES, LARGEST_BATCH = 1_000_000, 65_536


def require_count(num: int) -> None:
    require(
        1 <= num <= MOST_IMAGES,
        f"The number of images must be from 1 to {MOST_IMAGES:,}, not {num:,}.",
    )


@dataclasses.dataclass(frozen=True)
class Sampling:
    sampler: str
    steps: int
    seed: int = 0
    batch_size: int | None = None  # changes no result
    guidance: float | None = None  # None where the model reads no text
    prompt: str | Sequence[str] = ()  # several are taken in turn, image by image
    negative_prompt: str = ""

    @property
    def prompts(self) -> list[str]:
        return [self.prompt] if isinstance(self.prompt, str) else list(self.prompt)

    @property
    def protocol(self) -> dict[str, Any]:
        """What a score of these samples must record."""
        protocol = {"sampler": self.sampler, "steps": self.steps, "seed": self.seed}
        if self.guidance is None:
            return protocol
        text = {"prompts": self.prompts, "negative_prompt": self.negative_prompt}
        return protocol | {"guidance": self.guidance, **text}

    def changed(self, process: Process, **changes: Any) -> "Sampling":
        """With the changes that are not None, checked against the process."""
        changes = {key: value for key, value in changes.items() if value is not None}
        for key in ("prompt", "negative_prompt", "guidance"):
            require(
                self.guidance is not None or key not in changes,
                f"This model reads no text: it takes no --{key.replace('_', '-')}.",
            )
        new = dataclasses.replace(self, **changes)
        require_choice("For this noise process, the sampler", new.sampler, process.samplers)
        process.sampling_times(new.steps, 1)
        require(0 <= new.seed < 2**32, f"The seed must be from 0 to 2³² − 1, not {new.seed}.")
        require(
            new.batch_size is None or 1 <= new.batch_size <= LARGEST_BATCH,
            f"The batch size must be from 1 to {LARGEST_BATCH:,}.",
        )
        require(
            new.guidance is None or 0 <= new.guidance < math.inf,
            f"The guidance must be a number of at least 0, not {new.guidance}.",
        )
        return new
