"""Settings of the test suite.

DATABASE_URL chooses the database (default: a SQLite file). TEST_VARIANT is a comma list of:

    naive    USE_TZ=False, in Asia/Shanghai
    replica  a router that sends the app's reads to an alias on which any query fails
    pool     Django's connection pool (PostgreSQL)
"""

import atexit
import os
import secrets
import shutil
import tempfile

import environ
from django.core.exceptions import ImproperlyConfigured

env = environ.Env()

VARIANTS = {name.strip().lower() for name in env.list("TEST_VARIANT", default=[])}
if unknown := VARIANTS - {"naive", "replica", "pool"}:
    raise ImproperlyConfigured(f"TEST_VARIANT takes naive, replica and pool, not {sorted(unknown)}.")

database = env.db_url_config(env.str("DATABASE_URL", default="") or "sqlite://")

# Each run of the suite has a database of its own, and its child processes join it.
if "TEST_DATABASE_NAME" in os.environ:
    database["NAME"] = os.environ["TEST_DATABASE_NAME"]
elif database["ENGINE"].endswith("sqlite3"):
    folder = tempfile.mkdtemp(prefix="tickwheel-tests-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    database["NAME"] = os.environ["TEST_DATABASE_NAME"] = os.path.join(folder, "db.sqlite3")
else:
    os.environ["TEST_DATABASE_NAME"] = f"test_tickwheel_{secrets.token_hex(4)}"
database["TEST"] = {"NAME": os.environ["TEST_DATABASE_NAME"]}

if database["ENGINE"].endswith("postgresql"):
    from django.db.backends.postgresql.creation import DatabaseCreation

    def drop_by_force(creation, name, verbosity):
        # PgBouncer keeps its own connections open, which would block a plain DROP DATABASE.
        creation.connection.close_pool()
        with creation._nodb_cursor() as cursor:
            cursor.execute(f'DROP DATABASE "{name}" WITH (FORCE)')

    DatabaseCreation._destroy_test_db = drop_by_force

if "pool" in VARIANTS:
    database.setdefault("OPTIONS", {})["pool"] = {"max_size": 4}

DATABASES = {"default": database}

if "replica" in VARIANTS:
    DATABASES["replica"] = {"ENGINE": "django.db.backends.dummy"}
    DATABASE_ROUTERS = ["tests.support.replica.ReplicaRouter"]

USE_TZ = "naive" not in VARIANTS
TIME_ZONE = "UTC" if USE_TZ else "Asia/Shanghai"

SECRET_KEY = "only-for-tests"
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
ROOT_URLCONF = "tests.urls"
STATIC_URL = "static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_tickwheel",
    "tests.shop",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    },
]
