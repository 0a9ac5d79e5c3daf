"""Turns paired measurements into a Markdown table and SVG charts."""

import math
from dataclasses import dataclass, field
from html import escape
from statistics import median


@dataclass
class Result:
    """`ours[i]` and `theirs[i]` were measured one straight after the other."""

    model: str
    workload: str
    ours: list[float] = field(default_factory=list)
    theirs: list[float] = field(default_factory=list)
    note: str = ""

    @property
    def ratios(self) -> list[float]:
        return [a / b for a, b in zip(self.ours, self.theirs, strict=True)]


def spread(values: list[float], digits: int) -> str:
    middle = f"{median(values):.{digits}f}"
    if len(values) == 1:
        return middle
    return f"{middle} ({min(values):.{digits}f}-{max(values):.{digits}f})"


def table_head(ours: str, theirs: str, first: str = "Model") -> str:
    return f"| {first} | Workload | {ours} | {theirs} | Ratio | |\n" + "| --- " * 6 + "|"


def table_row(result: Result) -> str:
    digits = 0 if median(result.theirs) >= 100 else 1
    cells = [spread(result.ours, digits), spread(result.theirs, digits), spread(result.ratios, 2)]
    return "| " + " | ".join([result.model, result.workload, *cells, result.note]) + " |"


def start_chart(width: int, height: int, title: str) -> list[str]:
    return [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="22" font-weight="bold">{escape(title)}</text>',
    ]


def line_chart(labels: list[str], lines: dict[str, list[float]], title: str) -> str:
    """A line for each name, over labels that are evenly spaced."""
    left, step, top, bottom = 50, 70, 45, 285
    right = left + step * (len(labels) - 1)
    tick = 10 * math.ceil(max(map(max, lines.values())) / 50)
    unit = (bottom - top) / (5 * tick)
    parts = start_chart(right + 130, bottom + 30, title)
    for value in range(0, 6 * tick, tick):
        y = round(bottom - value * unit)
        parts.append(f'<path d="M{left} {y}H{right}" stroke="#ddd"/>')
        parts.append(f'<text x="{left - 8}" y="{y + 4}" text-anchor="end">{value}</text>')
    for i, label in enumerate(labels):
        place = f'x="{left + step * i}" y="{bottom + 20}"'
        parts.append(f'<text {place} text-anchor="middle">{escape(label)}</text>')
    for colour, (name, values) in zip(["#777", "#d8803b", "#3b7dd8"], lines.items(), strict=False):
        heights = [round(bottom - value * unit) for value in values]
        points = " ".join(f"{left + step * i},{y}" for i, y in enumerate(heights))
        parts += [
            f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>',
            f'<text x="{right + 8}" y="{heights[-1] + 4}" fill="{colour}">{escape(name)}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def chart(results: list[Result], title: str) -> str:
    """A bar for each median ratio, with a line at 1."""
    left, width, top, step = 270, 400, 40, 24
    unit = width / max(1.0, *(median(result.ratios) for result in results))
    bottom = top + step * len(results)
    parts = start_chart(left + width + 60, bottom + 25, title)
    for row, result in enumerate(results):
        y, ratio = top + step * row, median(result.ratios)
        label = escape(f"{result.model}: {result.workload}")
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{label}</text>',
            f'<rect x="{left}" y="{y}" width="{ratio * unit:.0f}" height="18" fill="#3b7dd8"/>',
            f'<text x="{left + max(ratio, 1) * unit + 6:.0f}" y="{y + 14}">{ratio:.2f}</text>',
        ]
    level = f"{left + unit:.0f}"
    parts += [
        f'<path d="M{level} {top - 4}V{bottom}" stroke="black" stroke-dasharray="4 3"/>',
        f'<text x="{level}" y="{bottom + 15}" text-anchor="middle">level</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)
