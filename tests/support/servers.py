"""Private servers on free loopback ports, for tests and benchmarks that stop, break or tune one.

with Postgres() as postgres, PgBouncer(postgres.url) as bouncer:
    use(bouncer.url)
"""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.waiting import wait_until

HOST = "127.0.0.1"


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def find_program(name):
    # Debian keeps servers off an ordinary user's PATH.
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    # Its rabbitmq-server in /usr/sbin is a wrapper that would use the machine's own account and logs.
    folders = [*postgres, "/usr/lib/rabbitmq/bin", os.environ["PATH"], "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


class Server:
    """One server process with its own folder. `stop` and `start` keep its data and port."""

    programs = ()
    account = "nobody"  # who runs it when we are root

    @classmethod
    def missing(cls):
        """The programs that this server needs and this machine lacks."""
        return [name for name in cls.programs if not find_program(name)]

    def __enter__(self):
        if missing := self.missing():
            raise FileNotFoundError(f"{type(self).__name__} needs {', '.join(missing)}.")
        self.port = free_port()
        self.process = None
        self.folder = Path(tempfile.mkdtemp(prefix=f"tickwheel-{type(self).__name__.lower()}-"))
        self.log = self.folder / "log"
        self.identity = {}
        if os.geteuid() == 0:
            user = pwd.getpwnam(self.account)
            os.chown(self.folder, user.pw_uid, user.pw_gid)
            self.identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.stop(immediate=True)
        shutil.rmtree(self.folder)

    def prepare(self):
        """Fill the folder before the first start."""

    def start(self):
        self.process = self.spawn(*self.command())
        wait_until(lambda: self.process.poll() is not None or self.ready(), 60, explain=self.log.read_text)
        if self.process.poll() is not None:
            raise RuntimeError(f"{type(self).__name__} did not start:\n{self.log.read_text()}")

    def stop(self, immediate=False):
        """Shut down cleanly or, if `immediate`, as in a crash."""
        if self.process:
            self.process.send_signal(self.stop_signal(immediate))
            self.process.wait(60)

    def restart(self, immediate=False):
        self.stop(immediate)
        self.start()

    def stop_signal(self, immediate):
        return signal.SIGKILL if immediate else signal.SIGTERM

    def ready(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def environment(self):
        """None stands for this process's."""

    def spawn(self, program, *args):
        with self.log.open("a") as log:
            return subprocess.Popen(
                [find_program(program), *args],
                cwd=self.folder,
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self.identity,
            )

    def run(self, program, *args):
        if self.spawn(program, *args).wait():
            raise RuntimeError(f"{program} failed:\n{self.log.read_text()}")


class Postgres(Server):
    """Further keywords are server settings: `Postgres(idle_session_timeout="2s")`."""

    programs = ("initdb", "postgres", "pg_isready")
    account = "postgres"

    def __init__(self, fsync=False, **settings):
        self.settings = {"fsync": "on" if fsync else "off", **settings}

    @property
    def url(self):
        return f"postgres://postgres@{HOST}:{self.port}/postgres"

    def prepare(self):
        self.run("initdb", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")

    def command(self):
        settings = {"listen_addresses": HOST, "port": self.port, "unix_socket_directories": ""}
        return ["postgres", "-D", "data", *(f"--{k}={v}" for k, v in (settings | self.settings).items())]

    def ready(self):
        return self.spawn("pg_isready", "-q", "-h", HOST, "-p", str(self.port), "-U", "postgres").wait() == 0

    def stop_signal(self, immediate):
        return signal.SIGQUIT if immediate else signal.SIGINT


class MariaDB(Server):
    """Further keywords are server settings: `MariaDB(wait_timeout=2)`."""

    programs = ("mariadb-install-db", "mariadbd")
    account = "mysql"

    def __init__(self, fsync=False, **settings):
        self.settings = {"innodb_flush_log_at_trx_commit": 1 if fsync else 2, **settings}

    @property
    def url(self):
        return f"mysql://root@{HOST}:{self.port}/test"

    def prepare(self):
        self.run("mariadb-install-db", *self.own_files(), "--auth-root-authentication-method=normal")

    def own_files(self):
        return ["--no-defaults", f"--datadir={self.folder}/data", f"--tmpdir={self.folder}"]

    def command(self):
        settings = {
            "bind_address": HOST,
            "port": self.port,
            "socket": self.folder / "socket",
            "character_set_server": "utf8mb4",
        }
        return ["mariadbd", *self.own_files(), *(f"--{k}={v}" for k, v in (settings | self.settings).items())]


class PgBouncer(Server):
    """Pools every database of the PostgreSQL server at `upstream`, in transaction mode."""

    programs = ("pgbouncer",)

    def __init__(self, upstream, **settings):
        self.upstream = urlsplit(upstream)
        self.settings = settings

    @property
    def url(self):
        return self.upstream._replace(netloc=f"{self.upstream.username}@{HOST}:{self.port}").geturl()

    def prepare(self):
        upstream = self.upstream
        settings = {
            "listen_addr": HOST,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "trust",
            "auth_file": "users",
            "pool_mode": "transaction",
            # Hand out server connections in turn, so that reliance on session state shows.
            "server_round_robin": 1,
            "max_client_conn": 500,
        }
        lines = [
            "[databases]",
            f"* = host={upstream.hostname} port={upstream.port or 5432}",
            "[pgbouncer]",
            *(f"{name} = {value}" for name, value in (settings | self.settings).items()),
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        (self.folder / "users").write_text(f'"{upstream.username}" "{upstream.password or ""}"\n')

    def command(self):
        return ["pgbouncer", "pgbouncer.ini"]


class Redis(Server):
    programs = ("redis-server",)

    @property
    def url(self):
        return f"redis://{HOST}:{self.port}/0"

    def command(self):
        return ["redis-server", "--bind", HOST, "--port", str(self.port), "--save", ""]


class Epmd(Server):
    """Erlang's register of nodes. A node that found none would start one that outlives it."""

    programs = ("epmd",)

    def command(self):
        return ["epmd", "-address", HOST, "-port", str(self.port)]


class RabbitMQ(Server):
    programs = ("rabbitmq-server", *Epmd.programs)

    @property
    def url(self):
        return f"amqp://guest:guest@{HOST}:{self.port}//"

    def __enter__(self):
        self.helpers = ExitStack()
        return super().__enter__()

    def __exit__(self, *error):
        with self.helpers:
            super().__exit__(*error)

    def prepare(self):
        self.epmd = self.helpers.enter_context(Epmd())
        (self.folder / "rabbitmq.conf").write_text(f"listeners.tcp.1 = {HOST}:{self.port}\n")
        (self.folder / "plugins").write_text("[].\n")

    def environment(self):
        loopback = "{" + HOST.replace(".", ",") + "}"
        settings = {
            "NODENAME": f"tickwheel{self.port}@localhost",
            "DIST_PORT": free_port(),
            "CONF_ENV_FILE": self.folder / "none",
            "CONFIG_FILE": self.folder / "rabbitmq.conf",
            "ADVANCED_CONFIG_FILE": self.folder / "none.config",
            "ENABLED_PLUGINS_FILE": self.folder / "plugins",
            "MNESIA_BASE": self.folder / "data",
            "LOG_BASE": self.folder,
            "LOGS": "-",
            "SERVER_ADDITIONAL_ERL_ARGS": f"-start_epmd false -kernel inet_dist_use_interface {loopback}",
            # With this the script becomes the server, which so gets our signals.
            "ALLOW_INPUT": "true",
            "SERVER_START_ARGS": "-noinput",
        }
        own = {"PATH": os.environ["PATH"], "HOME": self.folder, "ERL_EPMD_PORT": self.epmd.port}
        own |= {f"RABBITMQ_{name}": value for name, value in settings.items()}
        return {name: str(value) for name, value in own.items()}

    def command(self):
        return ["rabbitmq-server"]
