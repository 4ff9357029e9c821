"""Collects repeated measurements, and prints them as a Markdown table."""

from collections import defaultdict
from statistics import median


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


class Figures:
    def __init__(self) -> None:
        self.samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(self, measure: str, system: str, value: float) -> None:
        self.samples[measure][system].append(value)

    def print(self) -> None:
        print("| Measure | System | Median | Range | Millrace ÷ this |\n|---|---|---|---|---|")
        for measure, systems in self.samples.items():
            for index, (system, values) in enumerate(systems.items()):
                ratio = median(systems["Millrace"]) / median(values) if index else None
                cells = [
                    "" if index else measure,
                    system,
                    number(median(values)),
                    f"{number(min(values))} to {number(max(values))}" if len(values) > 1 else "",
                    f"{ratio:.2f}"
                    if ratio and ratio >= 0.1
                    else f"1/{1 / ratio:,.0f}"
                    if ratio
                    else "",
                ]
                print(f"| {' | '.join(cells)} |")
