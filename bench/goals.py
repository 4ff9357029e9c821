"""What Millrace is held to: each goal is a ratio to peers that were measured in the same run."""

import operator
from statistics import median

from figures import Figures, number

BOUNDS = {"≥": operator.ge, "≤": operator.le}
# The measure, a word in the peers' names, and the bound on the ratio to the best of them.
GOALS = [
    ("One-row HTTP writes, rows/s", "PostgreSQL", "≥", 2),
    ("One-row HTTP writes, rows/s", "bare server", "≥", 0.8),
    ("One-row HTTP writes, p99 in ms", "bare server", "≤", 2),
    ("One connection, p50 in ms", "bare server", "≤", 1.25),
    ("One connection, p50 in ms", "PostgreSQL", "≤", 1.25),
    ("One-row native writes, rows/s", "Redis", "≥", 2),
    ("Bulk JSON, rows/s", " to ", "≥", 2),
    ("Bulk JSON, Parquet bytes per row", "ClickHouse", "≤", 1),
    ("Bulk CSV, rows/s", " to ", "≥", 2),
    ("Upserts into 2 million, rows/s", "DuckDB with its defaults", "≥", 2),
    ("mysql: catch-up, row changes/s", "own replica", "≥", 20),
    ("mysql: catch-up, row changes/s", "Raw copy", "≥", 0.7),
]


def print_verdicts(figures: Figures) -> None:
    """For the goals whose figures there are."""
    lines = []
    for measure, word, bound, goal in GOALS:
        medians = {name: median(each) for name, each in figures.samples.get(measure, {}).items()}
        if peers := [name for name in medians if word in name]:
            best = (max if bound == "≥" else min)(peers, key=medians.__getitem__)
            ratio = medians["Millrace"] / medians[best]
            verdict = "met" if BOUNDS[bound](ratio, goal) else "MISSED"
            lines.append(f"| {measure} | {best} | {number(ratio)} | {bound} {goal} | {verdict} |")
    if lines:
        print(
            "\n| Measure | Peer | Millrace ÷ peer | Goal | |\n|---|---|---|---|---|",
            *lines,
            sep="\n",
        )
