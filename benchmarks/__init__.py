"""Tickwheel beside its peers, on real processes and databases. See `python -m benchmarks --help`."""
