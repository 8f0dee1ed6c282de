"""Models that refer to tasks would change what other tests delete, so they get a process of their own."""

import os
import subprocess
import sys
from pathlib import Path


def test_subclasses_and_foreign_keys(db):
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in ("TEST_DATABASE_NAME", "TEST_VARIANT")
    }
    options = ["-q", "--ds=tests.models.billing.settings", "--no-migrations", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *options, "tests/models/billing/cases.py"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
