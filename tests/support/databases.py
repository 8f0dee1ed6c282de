"""Plain access to a database by its URL, beside Django and its test transactions."""

import os
import secrets
import sqlite3
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import environ


def connect(url):
    """A driver's own connection, in autocommit mode."""
    config = environ.Env.db_url_config(url)
    if url.startswith("sqlite"):
        return sqlite3.connect(config["NAME"], timeout=30, isolation_level=None)
    login = {key.lower(): config[key] for key in ("HOST", "PORT", "USER", "PASSWORD") if config[key]}
    if url.startswith("mysql"):
        import MySQLdb

        return MySQLdb.connect(database=config["NAME"], autocommit=True, **login)
    from django.db.backends.postgresql.base import Database

    connection = Database.connect(dbname=config["NAME"], **login)
    connection.autocommit = True
    return connection


def query(url, sql):
    with closing(connect(url)) as connection, closing(connection.cursor()) as cursor:
        cursor.execute(sql)
        return list(cursor.fetchall()) if cursor.description else []


@contextmanager
def scratch_database(server_url=None):
    """The URL of a new, empty database on that server, or else on DATABASE_URL's.

    With SQLite it is None, for which a `Site` makes its own file.
    """
    server_url = server_url or os.environ.get("DATABASE_URL") or "sqlite://"
    if server_url.startswith("sqlite"):
        yield None
        return
    name = f"scratch_{secrets.token_hex(4)}"
    query(server_url, f"CREATE DATABASE {name}")
    try:
        yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
    finally:
        force = "" if server_url.startswith("mysql") else "WITH (FORCE)"
        query(server_url, f"DROP DATABASE {name} {force}")
