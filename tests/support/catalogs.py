"""The shipped catalogs. Run as a module, it brings them up to date and lists what is left to translate."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polib

PACKAGE = Path(__file__).parents[2] / "django_tickwheel"
CATALOGS = {path.parts[-3]: path for path in sorted(PACKAGE.glob("locale/*/LC_MESSAGES/django.po"))}


def source_messages():
    """What `makemessages` finds. It works on a copy, as it writes beside the templates."""
    with TemporaryDirectory() as folder:
        ignore = shutil.ignore_patterns("locale", "__pycache__", "migrations", "static")
        shutil.copytree(PACKAGE, Path(folder, PACKAGE.name), ignore=ignore)
        Path(folder, "locale").mkdir()
        command = [sys.executable, "-m", "django", "makemessages", "--locale=en", "--verbosity=0"]
        subprocess.run(command, cwd=folder, env=os.environ | {"DJANGO_SETTINGS_MODULE": ""}, check=True)
        return polib.pofile(Path(folder, "locale/en/LC_MESSAGES/django.po"))


def read(path):
    return polib.pofile(path, wrapwidth=0)


def identity(entry):
    return entry.msgctxt or "", entry.msgid, entry.msgid_plural


def plural_forms(catalog):
    return int(catalog.metadata["Plural-Forms"].removeprefix("nplurals=").partition(";")[0])


def update(path, source):
    """Sorted and without locations, a catalog changes only where a message does."""
    catalog = read(path)
    known = {identity(entry): entry for entry in catalog}
    catalog.clear()
    for message in sorted(source, key=identity):
        entry = known.get(identity(message))
        if entry is None:
            forms = dict.fromkeys(range(plural_forms(catalog)), "") if message.msgid_plural else {}
            entry = polib.POEntry(msgid=message.msgid, msgid_plural=message.msgid_plural, msgstr_plural=forms)
        entry.flags = ["fuzzy"] * entry.fuzzy + message.flags
        entry.msgctxt, entry.comment, entry.obsolete = message.msgctxt, message.comment, False
        catalog.append(entry)
    catalog.save()
    catalog.save_as_mofile(path.with_suffix(".mo"))
    return [entry for entry in catalog if not entry.translated()]


if __name__ == "__main__":
    source = source_messages()
    missing = [f"{name}: {entry.msgid}" for name, path in CATALOGS.items() for entry in update(path, source)]
    sys.exit("\n".join(["Translate these, then run this again:", *missing]) if missing else 0)
