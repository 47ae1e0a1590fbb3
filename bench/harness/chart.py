"""Draws the speed suite's speed-ups over eager as an SVG bar chart, on a logarithmic scale."""

import math
from xml.etree import ElementTree

from bench.harness import report
from bench.harness.results import Results

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 820, 150, 60, 64, 30
_BAR, _GAP, _LEGEND_STEP = 10, 12, 130
_INK, _GRID = "#24292f", "#d8dee4"
# Okabe and Ito's colours, which the colour-blind can tell apart.
_COLOURS = {
    "inductor": "#e69f00",
    "autotune": "#f0e442",
    "onnxruntime": "#56b4e9",
    "iree": "#009e73",
    "tallow": "#d55e00",
}


def svg(results: Results) -> str:
    names = report.compilers(results)
    rows = results.workloads
    rooflines = {
        name: row.entries["eager"].seconds / row.roofline_seconds
        for name, row in rows.items()
        if row.roofline_seconds
    }
    ratios = {name: [row.speed_up(x, "eager") for x in names] for name, row in rows.items()}
    shown = [1.0, 2.0, *rooflines.values(), *(x for own in ratios.values() for x in own if x)]
    low, high = math.floor(math.log2(min(shown))), math.ceil(math.log2(max(shown)))
    pitch = _BAR * len(names) + _GAP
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
    heading = f"Speed-up over eager PyTorch on {results.threads} thread(s) of {results.cpu}"
    add("text", heading, x=_LEFT, y=22, font_size=14, font_weight="bold")
    x: float
    for i, name in enumerate(names):
        x = _LEFT + _LEGEND_STEP * i
        add("rect", x=x, y=36, width=_BAR, height=_BAR, fill=_COLOURS[name])
        add("text", report.title(name), x=x + 15, y=45)
    x = _LEFT + _LEGEND_STEP * len(names)
    add("rect", x=x, y=34, width=2, height=14)
    add("text", "Roofline", x=x + 8, y=45)
    for power in range(low, high + 1):
        x = across(2.0**power)
        add("line", x1=x, x2=x, y1=_TOP - 6, y2=bottom, stroke=_GRID if power else _INK)
        add("text", f"{2.0**power:.3g}", x=x, y=bottom + 16, text_anchor="middle")

    for i, (workload, own) in enumerate(ratios.items()):
        top = _TOP + pitch * i
        add("text", workload, x=_LEFT - 10, y=top + (pitch - _GAP) / 2 + 4, text_anchor="end")
        if workload in rooflines:
            add("rect", x=across(rooflines[workload]) - 1, y=top, width=2, height=pitch - _GAP)
        for j, (name, ratio) in enumerate(zip(names, own, strict=True)):
            y = top + _BAR * j
            left, right = sorted((across(1), across(ratio or 1)))
            add("rect", x=left, y=y, width=right - left, height=_BAR - 1, fill=_COLOURS[name])
            missing = f"{report.title(name)} fails" if name in rows[workload].entries else ""
            label = f"{ratio:.2f}" if ratio else missing
            halo = {"stroke": "white", "stroke_width": "3", "paint_order": "stroke"}
            add("text", label, x=right + 4, y=y + _BAR - 2, font_size=9, **halo)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"
