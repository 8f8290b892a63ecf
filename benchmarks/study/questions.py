"""The comparisons that the study makes, at each size."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from benchmarks.study.design import Arm, Comparison, Training

_CALLS = 20  # of the network, for an image


@dataclasses.dataclass(frozen=True)
class Size:
    network: Mapping[str, Any]
    steps: int
    learning_rate: float
    num: int  # samples that are scored

    def training(self, data: str = "photos") -> Training:
        """The base config's recipe, without KC."""
        recipe = {
            "train.steps": self.steps,
            "kc.weight": 0,
            "process.name": "flow",
            "optimizer.name": "muon",
            "optimizer.learning_rate": self.learning_rate,
            "optimizer.warmup_steps": 100,
        }
        return Training(data, {**self.network, **recipe})

    def arm(self, name: str, training: Training) -> Arm:
        return Arm(name, training, "ancestral", _CALLS, self.num)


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
        learning_rate=2e-3,
        num=256,
    ),
    "gpu": Size({"data.resolution": 64, "train.batch_size": 64}, 3_000, 5e-4, num=2_048),
}


def _recipe_choices(size: Size) -> Iterator[Comparison]:
    ours, ddpm = size.training(), {"process.name": "isotropic"}
    changes: dict[str, dict[str, Any]] = {
        "flow, Muon": {},
        "AdamW": {"optimizer.name": "adamw"},
        "three times the learning rate": {"optimizer.learning_rate": 3 * size.learning_rate},
        "no average of the weights": {"optimizer.ema_decay": 0},
        "logit-normal times": {"process.flow.times": "logit_normal"},
        "DDPM, v": ddpm,
        "DDPM, v, cosine schedule": ddpm | {"process.isotropic.schedule": "cosine"},
        "DDPM, noise": ddpm | {"process.isotropic.prediction": "noise"},
    }
    arms = [size.arm(name, ours.but(settings)) for name, settings in changes.items()]
    for sampler, steps in (("dpmpp_2m", _CALLS), ("heun", _CALLS // 2), ("ancestral", 50)):
        arms.append(Arm(f"{sampler}, {steps} steps", ours, sampler, steps, size.num))
    yield Comparison("recipe-choices", "choose", tuple(arms))


def _against_diffusers(size: Size) -> Iterator[Comparison]:
    """Its unconditional example's settings, with twice the training and five times the sampling."""
    example = size.training().but(
        {
            "train.steps": 2 * size.steps,
            "process.name": "isotropic",
            "process.isotropic.prediction": "noise",
            "optimizer.name": "adamw",
            "optimizer.learning_rate": 1e-4,
            "optimizer.warmup_steps": 500,
            "optimizer.beta1": 0.95,
            "optimizer.weight_decay": 1e-6,
        }
    )
    tuned = example.but(
        {"optimizer.learning_rate": size.learning_rate, "optimizer.warmup_steps": 100}
    )
    for name, split, training in (("tuned", "choose", tuned), ("example", "report", example)):
        control = Arm(f"diffusers, {name}", training, "ancestral", 5 * _CALLS, size.num)
        yield Comparison(f"recipe-{name}", split, (control, size.arm("ours", size.training())))


def _edges(size: Size) -> Iterator[Comparison]:
    for data, steps in (("photos", size.steps), ("sketches", size.steps // 2)):
        flow = size.training(data).but({"train.steps": steps})
        # A noise target does not train the level of a sketch's white background.
        prediction = "v" if data == "sketches" else "scaled_noise"
        edge = flow.but({"process.name": "edge", "process.edge.prediction": prediction})
        pairs = {
            "diffusion": (edge.but({"process.edge.tau": "one"}), edge, "ancestral", _CALLS),
            "flow": (flow, flow.but({"process.name": "edge_flow"}), "heun", _CALLS // 2),
        }
        for kind, (control, damped, sampler, steps) in pairs.items():
            for sdedit in (False, True)[: 1 + (data == "photos")]:
                arms = tuple(
                    Arm(name, training, sampler, steps, size.num, sdedit)
                    for name, training in (("τ ≡ 1", control), ("edge-preserving", damped))
                )
                yield Comparison(f"edge-{kind}-{'sdedit' if sdedit else data}", "report", arms)


def _without_kc(size: Size) -> dict[str, Arm]:
    """The twin in each regime. Each is a fine-tuning, so twins share all that went before."""

    def continued(start: Training) -> Training:
        more = {"train.steps": size.steps // 3, "optimizer.warmup_steps": 20}
        return dataclasses.replace(start.but(more), start=start)

    upscaler = size.training().but({"sr.scale": 4, "train.steps": size.steps // 2})
    few_shot = {
        "data.resolution": 32,
        "model.init_from": "google/ddpm-cifar10-32",
        "process.name": "isotropic",
        "process.isotropic.prediction": "noise",
        "optimizer.name": "adamw",
        "optimizer.learning_rate": 1e-4,
        "optimizer.warmup_steps": 10,
        "train.batch_size": 8,
        "train.steps": size.steps // 10,
        "kc.weight": 0,
    }
    return {
        "scratch": size.arm("no KC", continued(size.training())),
        "upscaling": Arm("no KC", continued(upscaler), "ancestral", 10, size.num),
        "few-shot": Arm("no KC", Training("few_photos", few_shot), "dpmpp_2m", 10, size.num // 2),
    }


def _kurtosis(size: Size) -> Iterator[Comparison]:
    forms: dict[str, dict[str, Any]] = {
        "2e-4·ᾱ·S": {"kc.weight": 2e-4},
        "1e-3·ᾱ·S": {"kc.weight": 1e-3},
        "S, as printed": {"kc.weight": 1, "kc.fade": False},
    }
    for regime, twin in _without_kc(size).items():
        arms = [
            dataclasses.replace(twin, name=name, training=twin.training.but(settings))
            for name, settings in forms.items()
        ]
        yield Comparison(f"kc-{regime}-strength", "choose", (twin, *arms))
        yield Comparison(f"kc-{regime}", "report", (twin, arms[0]))


def comparisons(size: Size) -> list[Comparison]:
    return [*_recipe_choices(size), *_against_diffusers(size), *_edges(size), *_kurtosis(size)]
