import sys
from textwrap import dedent

import pytest

from django_tickwheel.functions import decorators, registry


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    """Whatever a test registers or declares is forgotten afterwards."""
    monkeypatch.setattr(registry, "problems", [])
    monkeypatch.setattr(registry, "_by_path", {})
    monkeypatch.setattr(registry, "_by_target", {})
    monkeypatch.setattr(decorators, "_declarations", {})


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Make `depot.<name>` importable."""
    (tmp_path / "depot").mkdir()
    (tmp_path / "depot/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, source):
        path = tmp_path / "depot" / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(source))

    yield write
    for name in [name for name in sys.modules if name.partition(".")[0] == "depot"]:
        del sys.modules[name]
