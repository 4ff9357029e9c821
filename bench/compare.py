"""Measures Millrace and its peers in turn, on equal cores, and prints medians and ratios."""

import argparse
import os

import bulk
import duplication
import footprint
import keyed
import longevity
import native
import primary
import replica
import servers
import shapes
import small_writes
import soak
import waiters
from figures import Figures

PARTS = [
    "small",
    "native",
    "bulk",
    "formats",
    "upserts",
    "keys",
    "commits",
    "replica",
    "duplication",
    "waiters",
    "large",
    "overload",
    "idle",
    "restart",
    "soak",
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--rounds", type=int, default=5, help="of each measure (default: 5)")
    parser.add_argument("--seconds", type=int, default=10, help="of each run (default: 10)")
    parser.add_argument("--rows", type=int, default=5_000_000, help="of events (default: 5000000)")
    parser.add_argument("--only", default="", help="the formats or set-ups that have this text")
    parser.add_argument("--commits", type=int, default=100_000, help="(default: 100000)")
    parser.add_argument("--minutes", type=int, default=30, help="of the soak (default: 30)")
    arguments = parser.parse_args()

    if arguments.part != "soak":
        os.sched_setaffinity(0, {servers.CLIENT_CPU})
    figures = Figures()
    if arguments.part == "small":
        for _ in range(arguments.rounds):
            small_writes.measure_round(figures, arguments.seconds)
    elif arguments.part == "native":
        for _ in range(arguments.rounds):
            native.measure_round(figures, arguments.seconds)
    elif arguments.part == "bulk":
        with servers.scratch() as folder:
            inputs = bulk.events(folder, arguments.rows)
            # Otherwise the inputs would be written back during the first timed sync.
            os.sync()
            for source in inputs * arguments.rounds:
                bulk.measure_round(figures, source)
    elif arguments.part == "formats":
        with servers.scratch() as folder:
            for source in shapes.inputs(folder, arguments.rows, arguments.only):
                os.sync()
                for _ in range(arguments.rounds):
                    bulk.measure_round(figures, source)
    elif arguments.part == "upserts":
        keyed.measure_upserts(figures, arguments.rounds)
    elif arguments.part == "keys":
        keyed.measure_start(figures, arguments.rounds)
    elif arguments.part == "commits":
        for is_keyed in (False, True):
            longevity.measure(figures, arguments.commits, is_keyed)
    elif arguments.part == "replica":
        for set_up in filter(lambda name: arguments.only in name, primary.SET_UPS):
            replica.measure(figures, set_up, arguments.rounds, arguments.seconds)
    elif arguments.part == "duplication":
        duplication.measure(figures, arguments.rounds, arguments.seconds)
    elif arguments.part == "waiters":
        for _ in range(arguments.rounds):
            waiters.measure_round(figures, arguments.seconds)
    elif arguments.part == "large":
        for _ in range(arguments.rounds):
            footprint.measure_large_body(figures, arguments.seconds)
    elif arguments.part == "restart":
        for _ in range(arguments.rounds):
            footprint.measure_restart(figures, arguments.seconds)
    elif arguments.part == "soak":
        soak.measure(figures, arguments.minutes)
    elif arguments.part == "overload":
        footprint.measure_overload(figures, arguments.seconds)
    else:
        footprint.measure_idle(figures, arguments.seconds)
    figures.print()


if __name__ == "__main__":
    main()
