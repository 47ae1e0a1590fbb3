"""Draws speed-ups as an SVG bar chart, on a logarithmic scale."""

import math
from typing import NamedTuple
from xml.etree import ElementTree

from bench.harness import report
from bench.harness.comparisons import Comparisons
from bench.harness.results import Results

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 820, 150, 60, 64, 30
_BAR, _GAP, _LEGEND_STEP = 10, 12, 130
_INK, _GRID = "#24292f", "#d8dee4"
# Okabe and Ito's colours, which the colour-blind can tell apart.
_COLOURS = {
    "inductor": "#e69f00",
    "autotune": "#f0e442",
    "onnxruntime": "#56b4e9",
    "openvino": "#0072b2",
    "iree": "#009e73",
    "tallow": "#d55e00",
}
_FLOAT_COLOUR = "#cc79a7"


class _Bar(NamedTuple):
    ratio: float | None
    missing: str = ""  # shown in place of no ratio


def svg(results: Results) -> str:
    """The speed suite's speed-ups over eager."""
    names, rows = report.compilers(results), results.workloads
    rooflines = {
        name: row.entries["eager"].seconds / row.roofline_seconds
        for name, row in rows.items()
        if row.roofline_seconds
    }
    bars = {
        name: [
            _Bar(row.speed_up(x, "eager"), f"{report.title(x)} fails" * (x in row.entries))
            for x in names
        ]
        for name, row in rows.items()
    }
    heading = f"Speed-up over eager PyTorch on {results.threads} thread(s) of {results.cpu}"
    return _draw(
        heading, {report.title(x): _COLOURS[x] for x in names}, bars, "Roofline", rooflines
    )


def quantized_svg(results: Comparisons) -> str:
    """Speed-ups over the quickest peer's quantised model, beside those of Tallow's float one."""
    speeds = {
        name if x.in_float else f"{name} {x.measure.replace(',', ' ').split()[0]}": x
        for name, own in results.workloads.items()
        for x in own
        if x.least
    }
    bars = {
        name: [_Bar(x.in_float and x.in_float / x.theirs), _Bar(x.ratio)]
        for name, x in speeds.items()
    }
    targets = {name: x.least for name, x in speeds.items() if x.least}
    series = {"Tallow, float32": _FLOAT_COLOUR, "Tallow, quantised": _COLOURS["tallow"]}
    heading = f"Speed-up over the quickest quantised peer on {results.machine}"
    return _draw(heading, series, bars, "Target", targets)


def _draw(
    heading: str,
    series: dict[str, str],
    rows: dict[str, list[_Bar]],
    mark_title: str,
    marks: dict[str, float],
) -> str:
    """`series` has the title and the colour of each bar in a row."""
    shown = [1.0, 2.0, *marks.values(), *(x.ratio for own in rows.values() for x in own if x.ratio)]
    low, high = math.floor(math.log2(min(shown))), math.ceil(math.log2(max(shown)))
    pitch = _BAR * len(series) + _GAP
    bottom = _TOP + pitch * len(rows)

    size = {"width": str(_WIDTH), "height": str(bottom + _BOTTOM)}
    font = {"font-family": "sans-serif", "font-size": "12", "fill": _INK}
    root = ElementTree.Element("svg", size | font, xmlns="http://www.w3.org/2000/svg")

    def add(tag: str, text: str | None = None, **attributes: float | str) -> None:
        values = {
            key.replace("_", "-"): value if isinstance(value, str) else f"{round(value, 1):g}"
            for key, value in attributes.items()
        }
        ElementTree.SubElement(root, tag, values).text = text

    def across(ratio: float) -> float:
        return _LEFT + (_WIDTH - _LEFT - _RIGHT) * (math.log2(ratio) - low) / (high - low)

    add("rect", width="100%", height="100%", fill="white")
    add("text", heading, x=_LEFT, y=22, font_size=14, font_weight="bold")
    x: float
    for i, (title, colour) in enumerate(series.items()):
        x = _LEFT + _LEGEND_STEP * i
        add("rect", x=x, y=36, width=_BAR, height=_BAR, fill=colour)
        add("text", title, x=x + 15, y=45)
    x = _LEFT + _LEGEND_STEP * len(series)
    add("rect", x=x, y=34, width=2, height=14)
    add("text", mark_title, x=x + 8, y=45)
    for power in range(low, high + 1):
        x = across(2.0**power)
        add("line", x1=x, x2=x, y1=_TOP - 6, y2=bottom, stroke=_GRID if power else _INK)
        add("text", f"{2.0**power:.3g}", x=x, y=bottom + 16, text_anchor="middle")

    for i, (workload, own) in enumerate(rows.items()):
        top = _TOP + pitch * i
        add("text", workload, x=_LEFT - 10, y=top + (pitch - _GAP) / 2 + 4, text_anchor="end")
        if workload in marks:
            add("rect", x=across(marks[workload]) - 1, y=top, width=2, height=pitch - _GAP)
        for j, (colour, (ratio, missing)) in enumerate(zip(series.values(), own, strict=True)):
            y = top + _BAR * j
            left, right = sorted((across(1), across(ratio or 1)))
            add("rect", x=left, y=y, width=right - left, height=_BAR - 1, fill=colour)
            label = f"{ratio:.2f}" if ratio else missing
            halo = {"stroke": "white", "stroke_width": "3", "paint_order": "stroke"}
            add("text", label, x=right + 4, y=y + _BAR - 2, font_size=9, **halo)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"
