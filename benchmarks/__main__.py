"""Measure Tickwheel beside its peers and print a Markdown table.

Needs Linux, PostgreSQL's programs and, for the peers, Python 3.12 or later.
"""

import argparse
import sys
import time
import traceback

from benchmarks import scenarios, table
from benchmarks.bench import DATABASES, SERVERS, Bench, say
from benchmarks.contenders import CONTENDERS


def milliseconds(text):
    """Seconds, from "2ms" or "2"."""
    number = float(text.strip().lower().removesuffix("ms"))
    if not 0 <= number <= 1000:
        raise argparse.ArgumentTypeError("must be from 0ms to 1000ms")
    return number / 1000


def parse(known):
    listing = "\n".join(f"  {each.name:18}{each.group:9}{each.summary}" for each in known.values())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"scenarios and their groups:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    option = parser.add_argument
    option("names", nargs="*", metavar="scenario", default=["targets"], help="or a group (default: targets)")
    option("--database", action="append", choices=DATABASES, help="in place of each scenario's own")
    option("--delay", type=milliseconds, help="add a round trip to the database server, such as 2ms")
    option("--only", action="append", choices=CONTENDERS, help="measure no other contender")
    option("--quick", action="store_true", help="small and short: checks the set-up, proves nothing")
    option("--load", type=int, help="hold this many tasks instead of searching; prints the pid to profile")
    option("--seconds", type=int, help="how long to watch each load")
    options = parser.parse_args()
    if unknown := set(options.names) - {*known, *(each.group for each in known.values())}:
        parser.error(f"no scenario or group is called {', '.join(sorted(unknown))}")
    if options.delay and set(options.database or ()) - set(SERVERS):
        parser.error(f"--delay needs a database server: {' or '.join(SERVERS)}")
    return options


def main():
    known = scenarios.discover()
    options = parse(known)
    chosen = [each for each in known.values() if {each.name, each.group} & set(options.names)]
    rows, failed = [], []
    with Bench(options) as bench:
        for scenario in chosen:
            for database in scenario.databases_among(options.database):
                if options.delay and database not in SERVERS:
                    continue
                title = f"{scenario.name} on {database}"
                say(title)
                began = time.monotonic()
                try:
                    for row in scenario.measure(bench, database):
                        rows.append((database, row))
                        say(f"  {table.line(database, row)}")
                except Exception:
                    # The other scenarios took minutes: keep their figures.
                    traceback.print_exc()
                    failed.append(title)
                say(f"  took {time.monotonic() - began:.0f} s")
        print(table.render(rows), bench.describe(), sep="\n\n")
    return f"Failed: {', '.join(failed)}." if failed else 0


if __name__ == "__main__":
    sys.exit(main())
