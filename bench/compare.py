"""Measures Millrace and its peers in turn, on equal cores, and prints medians and ratios."""

import argparse
import os
from collections.abc import Callable

import bulk
import duplication
import footprint
import goals
import interfaces
import keyed
import longevity
import native
import primary
import replica
import saturation
import servers
import shapes
import small_writes
import soak
import waiters
from figures import Figures

Options = argparse.Namespace
Part = Callable[[Figures, Options], None]


def in_rounds(measure: Callable[[Figures, int], None]) -> Part:
    def part(figures: Figures, options: Options) -> None:
        for _ in range(options.rounds):
            measure(figures, options.seconds)

    return part


def in_rounds_of_chosen(measure: Callable[[Figures, int, str], None]) -> Part:
    """For a measure that also takes `--only`."""

    def part(figures: Figures, options: Options) -> None:
        for _ in range(options.rounds):
            measure(figures, options.seconds, options.only)

    return part


def measure_bulk(figures: Figures, options: Options) -> None:
    with servers.scratch() as folder:
        inputs = bulk.events(folder, options.rows)
        # Otherwise the inputs would be written back during the first timed sync.
        os.sync()
        for source in inputs * options.rounds:
            bulk.measure_round(figures, source)


def measure_formats(figures: Figures, options: Options) -> None:
    with servers.scratch() as folder:
        for source in shapes.inputs(folder, options.rows, options.only):
            os.sync()
            for _ in range(options.rounds):
                bulk.measure_round(figures, source)


def measure_commits(figures: Figures, options: Options) -> None:
    for kind in filter(lambda name: options.only in name, ["append", "keyed"]):
        longevity.measure(figures, options.commits, kind == "keyed")


def measure_replicas(figures: Figures, options: Options) -> None:
    for set_up in filter(lambda name: options.only in name, primary.SET_UPS):
        replica.measure(figures, set_up, options.rounds, options.seconds)


def measure_goals(figures: Figures, options: Options) -> None:
    for name in "small", "native", "upserts":
        PARTS[name](figures, options)
    # A load is over in a second or two, so it takes more of them to outweigh a noisy moment.
    measure_bulk(figures, Options(rows=options.rows, rounds=3 * options.rounds))
    replica.measure(figures, "mysql", options.rounds, options.seconds)


PARTS: dict[str, Part] = {
    "goals": measure_goals,
    "small": in_rounds(small_writes.measure_round),
    "native": in_rounds(native.measure_round),
    "bulk": measure_bulk,
    "formats": measure_formats,
    "interfaces": lambda to, given: interfaces.measure(to, given.rounds, given.only),
    "saturation": lambda to, given: saturation.measure_sweeps(to, given.seconds, given.only),
    "excess": in_rounds_of_chosen(saturation.measure_excess),
    "traffic": in_rounds_of_chosen(saturation.measure_traffic),
    "scaling": in_rounds(saturation.measure_scaling),
    "upserts": lambda to, given: keyed.measure_upserts(to, given.rounds),
    "growth": lambda to, given: keyed.measure_growth(to, given.rounds),
    "keys": lambda to, given: keyed.measure_start(to, given.rounds),
    "commits": measure_commits,
    "replica": measure_replicas,
    "duplication": lambda to, given: duplication.measure(to, given.rounds, given.seconds),
    "waiters": in_rounds(waiters.measure_round),
    "large": in_rounds(footprint.measure_large_body),
    "overload": lambda to, given: footprint.measure_overload(to, given.seconds),
    "idle": lambda to, given: footprint.measure_idle(to, given.seconds),
    "restart": in_rounds(footprint.measure_restart),
    "soak": lambda to, given: soak.measure(to, given.minutes),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--rounds", type=int, default=5, help="of each measure (default: 5)")
    parser.add_argument("--seconds", type=int, default=10, help="of each run (default: 10)")
    parser.add_argument("--rows", type=int, default=5_000_000, help="of events (default: 5000000)")
    parser.add_argument("--only", default="", help="the inputs or workloads that have this text")
    parser.add_argument("--commits", type=int, default=100_000, help="(default: 100000)")
    parser.add_argument("--minutes", type=int, default=30, help="of the soak (default: 30)")
    options = parser.parse_args()

    if options.part != "soak":
        os.sched_setaffinity(0, {servers.CLIENT_CPU})
    figures = Figures()
    try:
        PARTS[options.part](figures, options)
    finally:
        figures.print()
    goals.print_verdicts(figures)


if __name__ == "__main__":
    main()
