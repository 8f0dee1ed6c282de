import argparse
import json

import pytest
from django.core.management import BaseCommand

from django_tickwheel import InvalidTask
from django_tickwheel.functions.commands import Command
from django_tickwheel.functions.secrets import MASK, Masker

effects = []


class Note(argparse.Action):
    def __call__(self, parser, namespace, values, option_string=None):
        effects.append("action")


def noted(text):
    effects.append("type")
    return text


shared = argparse.ArgumentParser(add_help=False)
shared.add_argument("--note", action=Note)


class Export(BaseCommand):
    def create_parser(self, prog_name, subcommand):
        return super().create_parser(prog_name, subcommand, parents=[shared])

    def add_arguments(self, parser):
        parser.add_argument("--out", type=argparse.FileType("w"), required=True)
        parser.add_argument("-p", "--password", type=int)
        parser.add_argument("--label", type=noted, default="plain")
        parser.add_subparsers().add_parser("login").add_argument("secret", type=noted)

    def handle(self, *, out, **options):
        with out:
            out.write("new")


@pytest.fixture
def export(monkeypatch, tmp_path):
    monkeypatch.setattr(Command, "_load", lambda self: Export())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").write_text("old")
    effects.clear()
    return Command("export")


@pytest.mark.parametrize(
    "call", [(["--out", "out", "--note", "a", "login", "b"], {}), (["--note", "a"], {"out": "out"})]
)
def test_only_a_run_has_effects(export, tmp_path, call):
    stored = export.check(*call)
    assert ((tmp_path / "out").read_text(), effects) == ("old", [])
    export.bind(json.dumps(stored))()
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"out": "new"}
    assert set(effects) == {"action", "type"}


@pytest.mark.parametrize("args", [["--hel"], ["-h"], ["--vers"], ["login", "--he"]])
def test_help_is_refused_in_silence(export, capsys, args):
    with pytest.raises(InvalidTask, match="would not run"):
        export.check(["--out", "out", *args], {})
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("args", "shown"),
    [
        (["-p", "1234", "--label", "a"], ["-p", MASK, "--label", "a"]),
        (["-p1234"], [f"-p{MASK}"]),
        (["--pa=1234"], [f"--pa={MASK}"]),
        (["login", "abcd"], ["login", MASK]),
    ],
)
def test_secret_options_are_masked_however_they_are_spelt(export, args, shown):
    assert Masker().call(export, args, {"p": 99}) == (shown, {"p": MASK})
    assert effects == []


def test_a_refusal_does_not_quote_a_secret(export):
    with pytest.raises(InvalidTask, match="invalid int value") as caught:
        export.check(["--out", "out", "-p", "hunter2"], {})
    assert "hunter2" not in str(caught.value)


class Flags(BaseCommand):
    def add_arguments(self, parser):
        parser.add_argument("--noinput", "--no-input", action="store_false", dest="interactive")
        parser.add_argument("--no-backup", action="store_false", dest="backup")
        parser.add_argument("--progress", action=argparse.BooleanOptionalAction)

    def handle(self, *, interactive, backup, progress, **options):
        effects.append((interactive, backup, progress))


@pytest.mark.parametrize(
    ("kwargs", "received"),
    [
        ({}, (False, True, None)),
        ({"no_input": True}, (False, True, None)),
        ({"noinput": True}, (False, True, None)),
        ({"no_input": False, "no_backup": False}, (False, True, None)),
        ({"no_backup": True, "no_progress": True}, (False, False, False)),
        ({"backup": False, "progress": True}, (False, False, True)),
    ],
)
def test_true_for_a_flag_gives_the_flag(export, monkeypatch, kwargs, received):
    monkeypatch.setattr(Command, "_load", lambda self: Flags())
    export.bind(json.dumps(export.check([], kwargs)))()
    assert effects == [received]


def test_noinput_is_given_whatever_it_sets(export, monkeypatch):
    class Asking(BaseCommand):
        def add_arguments(self, parser):
            parser.add_argument("--noinput", action="store_true")

        def handle(self, *, noinput, **options):
            effects.append(noinput)

    monkeypatch.setattr(Command, "_load", lambda self: Asking())
    export.bind("[[], {}]")()
    assert effects == [True]
