from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from typing import Any

from django_tickwheel.management.terminal import Console


class Subcommand:
    needs_database = True

    def __init__(self, console: Console, options: dict[str, Any]) -> None:
        self.console = console
        self.options = options

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        pass

    def handle(self) -> None:
        raise NotImplementedError


def checked(read: Callable[[str], Any]) -> Callable[[str], Any]:
    """An argparse type that keeps the reader's own message."""

    def parse(text: str) -> Any:
        try:
            return read(text)
        except (ValueError, RecursionError) as error:
            raise ArgumentTypeError(str(error)) from error

    return parse
