"""A new Wagtail site, changed only in its settings, has its own tasks run by `runscheduler`."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import django
import pytest

from tests.backend.conftest import BACKEND
from tests.support.site import Site
from tests.support.tools import unavailable
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

CHECKOUT = Path(__file__).parents[2]
SETTINGS = f"""
INSTALLED_APPS += ["django_tickwheel"]
TASKS = {{"default": {{"BACKEND": "{BACKEND}"}}}}
"""

UPLOAD = """
from django.core.files.base import ContentFile
from home.models import HomePage
from wagtail.documents.models import Document
from wagtail.models import Collection

HomePage.objects.get().add_child(instance=HomePage(title="Marmalade season"))
recipes = Collection.get_first_root_node().add_child(name="Recipes")
Document.objects.create(title="Jam", file=ContentFile(b"Boil.", "jam.txt"), collection=recipes)
"""
LOOK = """
import json
from home.models import HomePage
from wagtail.models import Collection, ReferenceIndex

references = ReferenceIndex.get_references_to(Collection.objects.get(name="Recipes"))
print(json.dumps([[page.title for page in HomePage.objects.search("marmalade")], references.count()]))
"""
DELETE = """
from wagtail.documents.models import Document

Document.objects.get().delete()
"""


class WagtailSite(Site):
    def __init__(self, root, executable):
        super().__init__(executable=executable, database_url=f"sqlite:///{root / 'db.sqlite3'}")
        self.root = root

    def __enter__(self):
        self.root.mkdir()
        self.run(Path(self.executable).with_name("wagtail"), "start", "mysite", ".")
        with (self.root / "mysite/settings/base.py").open("a") as file:
            file.write(SETTINGS)
        self.manage("migrate", timeout=200)
        return self

    def shell(self, code):
        return self.manage("shell", "--verbosity", "0", "--command", code).stdout


@pytest.fixture
def python(tmp_path):
    """An environment of its own, with the suite's version of Django."""
    if not (uv := Path(sys.executable).with_name("uv")).exists():
        unavailable("uv")
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    packages = ["wagtail==8.*", "Django=={}.{}.*".format(*django.VERSION), CHECKOUT]
    subprocess.run([uv, "pip", "install", "-q", "--system-certs", "--python", python, *packages], check=True)
    return python


def test_wagtail_indexes_and_deletes_through_the_scheduler(python, tmp_path):
    with WagtailSite(tmp_path / "site", python) as site:
        assert json.loads(site.shell(UPLOAD + LOOK)) == [[], 0]

        node = site.start_node()
        unfinished = "SELECT id FROM tickwheel_taskrun WHERE finished_at IS NULL"
        wait_until(lambda: not site.sql(unfinished), 60, explain=node.output)
        file = site.root / "media/documents/jam.txt"
        assert file.exists()
        assert json.loads(site.shell(LOOK + DELETE)) == [["Marmalade season"], 1]
        wait_until(lambda: not file.exists(), 30, explain=node.output)
        assert node.stop() == 0

        assert set(site.sql("SELECT function, status, error FROM tickwheel_taskrun")) == {
            ("modelsearch.tasks.insert_or_update_object_task", "succeeded", ""),
            ("wagtail.tasks.update_reference_index_task", "succeeded", ""),
            ("wagtail.tasks.delete_file_from_storage_task", "succeeded", ""),
        }
