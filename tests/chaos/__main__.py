"""Runs three nodes through faults on a PostgreSQL server of its own, and audits every instant and job."""

import sys
from argparse import ArgumentParser

from tests.chaos.harness import play, report

parser = ArgumentParser(prog="python -m tests.chaos", description=__doc__)
parser.add_argument("--instants", type=int, default=1_000_000)
parser.add_argument("--faults", type=int, default=100)
parser.add_argument("--seed", type=int, default=1, help="chooses faults and edits; timing still varies")
parser.add_argument("--rate", type=int, help="instants a second (default: up to 2,000)")
parser.add_argument(
    "--without-guard", action="store_true", help="no locks or queue rules: the audit must fail"
)
options = parser.parse_args()

rate = options.rate or min(2000, max(20, options.instants // max(10, 2 * options.faults)))
findings, faults = play(
    options.instants, options.faults, options.seed, rate=rate, guard=not options.without_guard
)
print(report(findings, faults))
sys.exit(bool(findings.problems))
