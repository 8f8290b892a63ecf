"""The comparisons that the study makes, at each size."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from benchmarks.study import candidates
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

    def altered(name: str, alter: Any) -> Arm:
        training = dataclasses.replace(_scratch(size, muon), alter=alter)
        return Arm(name, training, "ancestral", 20, size.num)

    yield Comparison(
        "recipe-average",
        "choose",
        (
            arm("a ninth of the run", muon),
            altered("a third of the run", candidates.LongAverage()),
            arm("none", muon | {"optimizer.ema_decay": 0}),
        ),
    )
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
            arm("DDPM, v, cosine", isotropic | {"process.isotropic.schedule": "cosine"}),
            altered("flow, Min-SNR weights", candidates.MinSnr()),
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


def _continued(size: Size, start: Training, settings: Mapping[str, Any]) -> Training:
    """A third as many steps again, so that twins share all that went before."""
    more = {"train.steps": size.steps // 3, "optimizer.warmup_steps": 20}
    return dataclasses.replace(start.but(more | dict(settings)), start=start)


def _screening(size: Size) -> Iterator[Comparison]:
    start = _scratch(size, {"optimizer.name": "muon"})
    twin, kc = _continued(size, start, {}), _continued(size, start, {"kc.weight": 6e-4})

    def form(name: str, weight: float) -> tuple[str, Training]:
        alter = candidates.WithForm(candidates.Form(name, weight))
        return f"{name}, {weight:g}", dataclasses.replace(twin, alter=alter)

    trainings = [
        ("no KC", twin),
        ("spread, 0.0002", twin.but({"kc.weight": 2e-4})),
        form("batch", 5e-3),
        form("low noise", 1e-3),
        form("mean deviation", 3e-3),
        form("luma", 4e-4),
        form("two levels", 3e-4),
        ("two-step sample, 0.0006", dataclasses.replace(kc, alter=candidates.OnTwoSteps())),
    ]
    arms = [Arm(name, training, "ancestral", 20, size.num) for name, training in trainings]
    guided = dataclasses.replace(
        arms[0], name="guidance, 0.01", alter=candidates.Guided(0.01, 1.91)
    )
    stronger = dataclasses.replace(
        arms[0], name="guidance, 0.03", alter=candidates.Guided(0.03, 1.91)
    )
    yield Comparison("kc-forms", "choose", (*arms, guided, stronger))


def _regimes(size: Size) -> Iterator[Comparison]:
    start = _scratch(size, {"optimizer.name": "muon"})
    upscaler = start.but({"sr.scale": 4, "train.steps": size.steps // 2})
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
    twins = {
        "scratch": Arm("no KC", _continued(size, start, {}), "ancestral", 20, size.num),
        "upscaling": Arm("no KC", _continued(size, upscaler, {}), "ancestral", 10, size.num),
        "few-shot": Arm("no KC", Training("few_photos", few_shot), "dpmpp_2m", 10, size.num // 2),
    }
    printed = {"kc.weight": 1, "kc.fade": False}
    for regime, twin in twins.items():

        def with_kc(name: str, settings: Mapping[str, Any], twin: Arm = twin) -> Arm:
            return dataclasses.replace(twin, name=name, training=twin.training.but(settings))

        others = [with_kc("1e-3·ᾱ·S", {"kc.weight": 1e-3})]
        if regime == "scratch":
            others.append(with_kc("S, as printed", printed))
        if regime == "upscaling":
            alter = candidates.WithForm(candidates.Form("batch", 2e-2))
            training = dataclasses.replace(twin.training, alter=alter)
            others.append(dataclasses.replace(twin, name="batch, 0.02", training=training))
        yield Comparison(f"kc-{regime}-strength", "choose", (twin, *others))
        yield Comparison(f"kc-{regime}", "report", (twin, with_kc("2e-4·ᾱ·S", {"kc.weight": 2e-4})))


def _against_diffusers(size: Size) -> Iterator[Comparison]:
    example = {
        "train.steps": 2 * size.steps,
        "process.name": "isotropic",
        "process.isotropic.prediction": "noise",
        "optimizer.learning_rate": 1e-4,
        "optimizer.warmup_steps": 500,
        "optimizer.beta1": 0.95,
        "optimizer.weight_decay": 1e-6,
    }
    theirs, ours = _scratch(size, example), _scratch(size, {"optimizer.name": "muon"})
    faster = theirs.but({"optimizer.learning_rate": 2e-3, "optimizer.warmup_steps": 100})
    our_arm = Arm("ours", ours, "ancestral", 20, size.num)
    for name, split, training in (("example", "report", theirs), ("tuned", "choose", faster)):
        control = Arm(f"diffusers, {name}", training, "ancestral", 100, size.num)
        yield Comparison(f"recipe-{name}", split, (control, our_arm))


def _edges(size: Size) -> Iterator[Comparison]:
    for data, steps in (("photos", size.steps), ("sketches", size.steps // 2)):
        flow = _scratch(size, {"optimizer.name": "muon", "train.steps": steps}, data)
        # A noise target does not train the level of a sketch's white background.
        prediction = "v" if data == "sketches" else "scaled_noise"
        edge = flow.but({"process.name": "edge", "process.edge.prediction": prediction})
        pairs = {
            "diffusion": (edge.but({"process.edge.tau": "one"}), edge, "ancestral", 20),
            "flow": (flow, flow.but({"process.name": "edge_flow"}), "heun", 10),
        }
        for kind, (control, damped, sampler, calls) in pairs.items():
            for sdedit in (False, True)[: 1 + (data == "photos")]:
                arms = tuple(
                    Arm(name, training, sampler, calls, size.num, sdedit)
                    for name, training in (("τ ≡ 1", control), ("edge-preserving", damped))
                )
                yield Comparison(f"edge-{kind}-{'sdedit' if sdedit else data}", "report", arms)


def comparisons(size: Size) -> list[Comparison]:
    return [
        *_recipes(size),
        *_against_diffusers(size),
        *_edges(size),
        *_screening(size),
        *_regimes(size),
    ]
