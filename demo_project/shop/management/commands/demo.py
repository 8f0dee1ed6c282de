import secrets
import socket
import subprocess
import sys
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import BaseCommand, CommandError, CommandParser, call_command

from demo_project.shop.seed import seed

HOST = "127.0.0.1"


class Command(BaseCommand):
    help = "Set up the demo shop, then serve it and run its scheduler until Ctrl-C."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--port", type=int, default=8000)

    def handle(self, *args: Any, port: int, **options: Any) -> None:
        try:
            socket.create_server((HOST, port)).close()
        except (OSError, OverflowError) as error:
            raise CommandError(f"Cannot use port {port} ({error}). Try: make demo PORT=8001") from error

        call_command("migrate", verbosity=0)
        seed()
        password = renew_admin_password()

        runserver = ["runserver", "--noreload", "--insecure", f"{HOST}:{port}"]
        site = subprocess.Popen(
            [sys.executable, settings.BASE_DIR / "manage.py", *runserver], stdout=subprocess.DEVNULL
        )
        try:
            self.stdout.write(
                f"\n  Site:      http://{HOST}:{port}/"
                f"\n  Admin:     http://{HOST}:{port}/admin/"
                "\n  Username:  admin"
                f"\n  Password:  {password}"
                "\n\nCtrl-C stops the site and the scheduler. Two tasks fail and one hangs, on purpose.\n\n"
            )
            self.stdout.flush()
            call_command("runscheduler", verbosity=0)
        finally:
            site.terminate()
            site.wait()


def renew_admin_password() -> str:
    password = secrets.token_urlsafe(9)
    user, _ = User.objects.get_or_create(username="admin", defaults={"is_staff": True, "is_superuser": True})
    user.set_password(password)
    user.save()
    return password
