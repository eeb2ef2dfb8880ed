"""Samples, and the table and plot that are made of them."""

from dataclasses import dataclass, field
from statistics import median


@dataclass
class Row:
    unit: str
    against: list[str]  # rows of the same group, whose medians this one's is divided by
    samples: list[float] = field(default_factory=list)


class Results:
    """The rows of one group."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.rows: dict[str, Row] = {}

    def add(self, name: str, value: float, unit: str, *against: str) -> None:
        self.rows.setdefault(name, Row(unit, list(against))).samples.append(value)

    def ratios(self, row: Row) -> str:
        return ", ".join(
            f"{median(row.samples) / median(self.rows[name].samples):.2f}x {name}"
            for name in row.against
            if name in self.rows
        )


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(groups: list[Results]) -> str:
    lines = [["", "Median", "Range", "Runs", "Ratio"]]
    for group in groups:
        lines.append([f"**{group.title}**", "", "", "", ""])
        for name, row in group.rows.items():
            middle = f"{figure(median(row.samples))} {row.unit}"
            spread = f"{figure(min(row.samples))} to {figure(max(row.samples))}"
            lines.append([name, middle, spread, str(len(row.samples)), group.ratios(row)])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def plot(groups: list[Results]) -> str:
    """An SVG with a bar for each median, and a line for each range, in each group's first unit."""
    left, length, step = 270, 400, 22
    shapes, y = [], 0
    for group in groups:
        unit = next(iter(group.rows.values())).unit
        rows = {name: row.samples for name, row in group.rows.items() if row.unit == unit}
        scale = length / max(map(max, rows.values()))
        y += step + 8
        shapes.append(f'<text x="12" y="{y}" font-weight="bold">{group.title}, {unit}</text>')
        for name, samples in rows.items():
            y += step
            low, middle, high = (round(scale * pick(samples)) for pick in (min, median, max))
            colour = "#1f6fb2" if name.startswith("Sluice") else "#a9b1ba"
            shapes += [
                f'<text x="{left - 8}" y="{y}" text-anchor="end">{name}</text>',
                f'<rect x="{left}" y="{y - 12}" width="{middle}" height="15" fill="{colour}"/>',
                f'<path d="M{left + low} {y - 4.5}H{left + high}" stroke="black"/>',
                f'<text x="{left + high + 6}" y="{y}">{figure(median(samples))}</text>',
            ]
    size = f'width="{left + length + 80}" height="{y + step}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
