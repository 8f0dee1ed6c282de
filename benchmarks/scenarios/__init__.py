"""Every module here is found by itself. A scenario is a generator of `table.Row`:

@scenario("wide", "postgres", "sqlite")
def listing(bench, database):
    '''One line for --help.'''
    with bench.project(database) as project:
        project.call("tasks", module="benchmarks.programs.seed", count=bench.size(100_000))
        yield Row("List 100,000 tasks", "ms", ...)
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Scenario:
    name: str
    summary: str
    group: str
    databases: tuple[str, ...]
    measure: Callable

    def databases_among(self, asked):
        """One written for PostgreSQL runs on any database that is asked for; the others keep to theirs."""
        if not asked:
            return self.databases
        possible = ("postgres", "sqlite", "mariadb") if "postgres" in self.databases else self.databases
        return [each for each in asked if each in possible]


known: dict[str, Scenario] = {}


def scenario(group, *databases, name=None, summary=None):
    def add(measure):
        title = name or measure.__name__
        known[title] = Scenario(title, summary or measure.__doc__, group, databases, measure)
        return measure

    return add


def discover():
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return dict(sorted(known.items(), key=lambda item: item[1].group))
