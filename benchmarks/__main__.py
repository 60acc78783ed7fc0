"""`make bench`: measures gtpd and its peers in turn, and prints the tables of docs/results/performance.md."""

import argparse
from pathlib import Path

from benchmarks import aggregators, commands, moving, race, real_round, real_runs, scaling, simulated_round


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--peers", type=Path, default=".venv-peers/bin/python", help="the peers' Python")
    parser.add_argument(
        "--mnist", type=Path, default="data/mnist", help="where MNIST is, or is downloaded to"
    )
    parser.add_argument(
        "--fashion-mnist", type=Path, default="data/fashion-mnist", help="the same for Fashion-MNIST"
    )
    parser.add_argument(
        "--banking77", type=Path, default="data/banking77", help="a folder with train.csv and test.csv"
    )
    parts = {
        "race": lambda: race.run(options.peers, options.fashion_mnist.resolve(), options.banking77.resolve()),
        "aggregators": lambda: aggregators.run(options.peers),
        "simulated-round": lambda: simulated_round.run(options.peers, options.mnist.resolve()),
        "real-round": lambda: real_round.run(options.peers),
        "moving": moving.run,
        "more-sites": scaling.more_sites,
        "scaling": lambda: scaling.run(options.mnist.resolve()),
        "commands": commands.run,
        "real-runs": lambda: real_runs.run(options.mnist.resolve()),
    }
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="the parts to run")
    options = parser.parse_args()
    for part in options.only:
        parts[part]()


main()
