"""Turns paired measurements into a Markdown table and an SVG chart."""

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


def chart(results: list[Result], title: str) -> str:
    """A bar for each median ratio, with a line at 1."""
    left, width, top, step = 270, 400, 40, 24
    unit = width / max(1.0, *(median(result.ratios) for result in results))
    bottom = top + step * len(results)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {left + width + 60} {bottom + 25}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="22" font-weight="bold">{escape(title)}</text>',
    ]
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
