"""Settings of the demo site. The environment, or a .env file, may set DATABASE_URL and the rest."""

import secrets
from pathlib import Path

import environ

BASE_DIR = Path(__file__).resolve().parent.parent

env = environ.Env()
env.read_env(BASE_DIR / ".env")

# Without a key of your own, logins last as long as the process.
SECRET_KEY = env.str("SECRET_KEY", default=secrets.token_urlsafe(50))
DEBUG = env.bool("DEBUG", default=True)
ALLOWED_HOSTS = env.list("ALLOWED_HOSTS", default=["127.0.0.1", "localhost"])
DATABASES = {"default": env.db_url("DATABASE_URL", default=f"sqlite:///{BASE_DIR / 'demo.sqlite3'}")}
TIME_ZONE = env.str("TIME_ZONE", default="UTC")

ROOT_URLCONF = "demo_project.urls"
STATIC_URL = "static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_tickwheel",
    "demo_project.shop",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [BASE_DIR / "templates"],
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

TICKWHEEL = {
    "ENVIRONMENT": "demo",
    "SHUTDOWN_GRACE": 1,  # One task hangs on purpose, so Ctrl-C waits for all of this.
    "QUEUES": {"labels": {"limit": 2}, "mail": {"rate": "20/m"}},
}

# The demo sends no mail: its alerts show in the admin and on the console.
SILENCED_SYSTEM_CHECKS = ["tickwheel.W006"]

# Keep the login on the screen: log only requests that went wrong.
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "loggers": {"django.server": {"level": "WARNING"}, "demo_project": {"level": "INFO"}},
}
