"""How diffusers is set up, and what is timed."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

CUDA = torch.cuda.is_available()
DEVICE = "cuda" if CUDA else "cpu"
# Any other CPU emulates it, and is at its best in float32.
HAS_BFLOAT16 = CUDA or any(x for name, x in torch.cpu.get_capabilities().items() if "bf16" in name)

Work = Callable[[], Any]  # one step, or one batch of samples


@dataclasses.dataclass(frozen=True)
class Setup:
    """Without any of the three options, that of diffusers' example scripts."""

    bfloat16: bool
    tuned: bool  # channels-last, fused optimiser, and nothing computed twice
    mode: str | None  # of torch.compile

    @property
    def dtype(self) -> Any:
        return torch.bfloat16 if self.bfloat16 else torch.float32

    def placed(self, value: Any) -> Any:
        layout = torch.channels_last if self.tuned else torch.contiguous_format
        return value.to(DEVICE, memory_format=layout)

    def fast(self, function: Any) -> Any:
        return torch.compile(function, mode=self.mode) if self.mode else function

    def autocast(self) -> Any:
        return torch.autocast(DEVICE, torch.bfloat16, self.bfloat16)

    def updater(self, parameters: list[Any]) -> Callable[[Any], None]:
        optimizer = torch.optim.AdamW(parameters, 1e-5, fused=self.tuned or None)

        def update(loss: Any) -> None:
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
            optimizer.zero_grad()

        return update
