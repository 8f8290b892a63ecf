"""The comparisons that the study makes, at each size."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from benchmarks.study.design import Arm, Comparison, Training


@dataclasses.dataclass(frozen=True)
class Size:
    network: Mapping[str, Any]
    steps: int
    num: int  # samples that are scored


SIZES = {
    "cpu": Size(
        {
            "data.resolution": 32,
            "model.width": 32,
            "model.multipliers": (1, 2, 2),
            "model.blocks": 1,
            "model.attention_at": (8,),
            "model.dropout": 0.0,
            "train.batch_size": 16,
        },
        steps=600,
        num=256,
    ),
}


def _scratch(size: Size, settings: Mapping[str, Any], data: str = "photos") -> Training:
    shared = {
        "train.steps": size.steps,
        "kc.weight": 0,
        "process.name": "flow",
        "optimizer.name": "adamw",
        "optimizer.learning_rate": 2e-3,
        "optimizer.warmup_steps": 100,
    }
    return Training(data, {**size.network, **shared, **settings})


def _recipes(size: Size) -> Iterator[Comparison]:
    def arm(name: str, settings: Mapping[str, Any], sampler: str = "ancestral") -> Arm:
        return Arm(name, _scratch(size, settings), sampler, 20, size.num)

    muon = {"optimizer.name": "muon"}
    yield Comparison(
        "recipe-optimizer",
        "choose",
        (
            arm("AdamW, 2e-3", {}),
            arm("Muon, 2e-3", muon),
            arm("Muon, 6e-3", muon | {"optimizer.learning_rate": 6e-3}),
        ),
    )
    isotropic = muon | {"process.name": "isotropic"}
    yield Comparison(
        "recipe-process",
        "choose",
        (
            arm("flow", muon),
            arm("flow, logit-normal times", muon | {"process.flow.times": "logit_normal"}),
            arm("DDPM, v", isotropic),
            arm("DDPM, noise", isotropic | {"process.isotropic.prediction": "noise"}),
        ),
    )
    flow = _scratch(size, muon)
    yield Comparison(
        "recipe-sampler",
        "choose",
        (
            Arm("ancestral, 20", flow, "ancestral", 20, size.num),
            Arm("DPM-Solver++, 20", flow, "dpmpp_2m", 20, size.num),
            Arm("Heun, 10", flow, "heun", 10, size.num),
            Arm("ancestral, 50", flow, "ancestral", 50, size.num),
        ),
    )


def comparisons(size: Size) -> list[Comparison]:
    return [*_recipes(size)]
