"""Figures, as PNG bytes. Names are drawn as they are, never parsed as mathematics."""

import contextlib
import io
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from diffnat_jax.data import images
from diffnat_jax.evaluation.metrics import spreads

_STYLE = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": False,
    "legend.frameon": False,
    "font.size": 9,
}


@contextlib.contextmanager
def _figure(out: io.BytesIO, width: float, height: float) -> Iterator[Any]:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure((width, height), dpi=110, layout="constrained")
        yield figure
        figure.savefig(out, format="png")


def _short(name: str) -> str:
    name = name.encode(errors="replace").decode()  # a file's name need not be UTF-8
    return name if len(name) <= 40 else f"…{name[-39:]}"


def _boxes(axes: Any, values: Any, positions: Any, width: float, colour: str) -> Any:
    style = {"boxprops": {"facecolor": colour, "linewidth": 0.5}, "medianprops": {"color": "black"}}
    drawn = axes.boxplot(
        values, positions=positions, widths=width, showfliers=False, showcaps=False,
        patch_artist=True, manage_ticks=False, whiskerprops={"color": colour}, **style,
    )  # fmt: skip
    return drawn["boxes"][0]


def kurtosis(sets: Mapping[str, np.ndarray]) -> bytes:
    """Box plots of each set's `[N, wavelets, bands]`: by wavelet, and of the spread."""
    with _figure(out := io.BytesIO(), 11, 4) as figure:
        by_wavelet, by_set = figure.subplots(1, 2, width_ratios=(5, 1))
        width, handles = 0.8 / len(sets), []
        for number, values in enumerate(sets.values()):
            orders, colour = np.arange(values.shape[1]) + 1, f"C{number}"
            columns = values.swapaxes(1, 2).reshape(-1, len(orders))
            _boxes(by_wavelet, columns, orders - 0.4 + width * (number + 0.5), 0.9 * width, colour)
            handles.append(_boxes(by_set, [spreads(values)], [number], 0.6, colour))
        by_wavelet.set(xlabel="Daubechies wavelet", ylabel="Excess kurtosis of the detail bands")
        by_wavelet.set_xticks(orders)
        by_wavelet.legend(handles, [f"{_short(name)} ({len(k)})" for name, k in sets.items()])
        by_set.set(ylabel="Spread within an image (max − min)", xticks=[])
        by_set.set_ylim(bottom=0)
    return out.getvalue()


def _lines(axes: Any, curves: Mapping[str, Any]) -> None:
    handles = [axes.plot(*xy, marker="." if len(xy[0]) < 30 else None)[0] for xy in curves.values()]
    axes.legend(handles, list(map(_short, curves)))
    axes.grid(alpha=0.3)


def losses(logs: Mapping[str, Sequence[Mapping[str, Any]]]) -> bytes:
    """The denoising loss and the gradient's norm in each run's metrics.jsonl."""
    with _figure(out := io.BytesIO(), 11, 3.5) as figure:
        panels = {"denoising": "Denoising loss", "grad_norm": "Gradient norm before clipping"}
        for axes, (key, label) in zip(figure.subplots(1, 2), panels.items(), strict=True):
            points = {
                name: np.array([(r["step"], r.get(key)) for r in rows], float)
                for name, rows in logs.items()
            }
            _lines(axes, {name: xy.reshape(-1, 2).T for name, xy in points.items()})
            axes.set(xlabel="Step", ylabel=label, yscale="log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter(lambda y, _: f"{y:g}" if f"{y:e}"[0] in "25" else "")
    return out.getvalue()


def strips(
    rows: Mapping[str, Sequence[np.ndarray]],
    times: Sequence[float],
    curves: Mapping[str, tuple[Any, Any]] | None = None,
) -> bytes:
    """A row of pictures for each name and a column for each time, over any curves of SNR."""
    heights = [1.15 * len(rows) + 0.3, *([3] if curves else [])]
    with _figure(out := io.BytesIO(), 1.15 * len(times) + 1.5, sum(heights)) as figure:
        panels = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        cells = panels[0].subplots(len(rows), len(times), squeeze=False)
        for line, (name, pictures) in zip(cells, rows.items(), strict=True):
            for axes, picture in zip(line, pictures, strict=True):
                axes.imshow(images.in_colour(picture), interpolation="nearest")
                axes.set(xticks=[], yticks=[], frame_on=False)
            line[0].set_ylabel(_short(name), rotation=0, ha="right", va="center")
        for axes, time in zip(cells[0], times, strict=True):
            axes.set_title(f"t = {time:.2f}", fontsize=9)
        if curves:
            axes = panels[1].subplots()
            _lines(axes, curves)
            axes.set(xlabel="Share of the sampling steps taken", ylabel="SNR of the estimate (dB)")
    return out.getvalue()


def contact_sheet(rows: Sequence[tuple[str, np.ndarray]]) -> bytes:
    """Strips of up to four pictures, `[N, H, W, 3]`, each under its caption."""
    columns = min(len(rows), 2 if len(rows) < 9 else 3)
    lines = math.ceil(len(rows) / columns)
    with _figure(out := io.BytesIO(), 5.9 * columns, 1.85 * lines) as figure:
        for number, (caption, pictures) in enumerate(rows, 1):
            axes = figure.add_subplot(lines, columns, number, anchor="W")
            axes.imshow(images.grid(pictures[:4], columns=4))
            axes.set_title("\n".join(textwrap.wrap(caption, 85, max_lines=2)), loc="left", size=9)
            axes.set_axis_off()
    return out.getvalue()
