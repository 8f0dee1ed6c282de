"""The least that PostgreSQL must do for each kind of work, in plain SQL on Tickwheel's tables."""

import multiprocessing
import time
from contextlib import closing
from statistics import median

import psycopg
from django.conf import settings
from django.db import connection

from benchmarks.programs import now_and_then, per_second
from benchmarks.programs.tickwheel import instant
from django_tickwheel import scheduler

RUNS, TASKS = "tickwheel_taskrun", "tickwheel_periodictask"
BATCH = 1000

CLAIM = f"""
    UPDATE {RUNS} SET status = 'running', node = 'bare', started_at = now(), claimable_at = NULL
    WHERE id BETWEEN %s AND %s RETURNING id, args, kwargs
"""
FINISH = f"UPDATE {RUNS} SET status = 'succeeded', finished_at = now() WHERE id BETWEEN %s AND %s"
MOVE = f"UPDATE {TASKS} SET next_at = next_at + 1000000, due_at = due_at + 1000000 WHERE id = ANY(%s)"


def connect():
    session = psycopg.connect(settings.BENCHMARK_URL, autocommit=True, prepare_threshold=0)
    session.execute("SET enable_seqscan = off")
    return closing(session)


def ids_in(session, table):
    return [row_id for (row_id,) in session.execute(f"SELECT id FROM {table} ORDER BY id")]


def job_insert():
    """The statement that `enqueue` makes, and its parameters."""
    made = []

    def note(execute, sql, params, *rest):
        made.append((sql, params))
        return execute(sql, params, *rest)

    with connection.execute_wrapper(note):
        scheduler.enqueue(instant, args=[0])
    return made[-1]


def execute(*statement):
    """This goes through Django's connection, as a job must join its caller's transaction."""
    with connection.cursor() as cursor:
        cursor.execute(*statement)
        return cursor.fetchone()[0]


def insert_rate(count, rounds):
    """Commits a second, each of one job's row."""
    insert = job_insert()
    return median(per_second(count, lambda: [execute(*insert) for _ in range(count)]) for _ in range(rounds))


def pick_up_seconds(count):
    """The median time from a job's insert until another process has heard of it and claimed it."""
    insert, (ours, theirs), times = job_insert(), multiprocessing.Pipe(), []
    claimer = multiprocessing.get_context("fork").Process(target=claim_when_told, args=[theirs], daemon=True)
    claimer.start()
    ours.recv()
    for began in now_and_then(count):
        execute("SELECT pg_notify('bare', %s)", [str(execute(*insert))])
        times.append(ours.recv() - began)
    return median(times)


def claim_when_told(pipe):
    with connect() as listener, connect() as session:
        listener.execute("LISTEN bare")
        pipe.send(None)
        for notification in listener.notifies():
            session.execute(CLAIM, [int(notification.payload)] * 2).fetchall()
            pipe.send(time.time())


def claiming_seconds():
    """The time to claim all waiting jobs, whose ids it knows beforehand, and to read their arguments."""
    with connect() as session:
        ids = ids_in(session, RUNS)
        began = time.perf_counter()
        for first in ids[::BATCH]:
            session.execute(CLAIM, [first, first + BATCH - 1]).fetchall()
        return time.perf_counter() - began


def turn_taking_rate(at_once):
    """Runs a second, if each transaction finishes so many and claims the next, and nothing comes between."""
    with connect() as session:
        ids = ids_in(session, RUNS)

        def take_turns():
            for first in ids[::at_once]:
                with session.transaction():
                    session.execute(FINISH, [first - at_once, first - 1])
                    session.execute(CLAIM, [first, first + at_once - 1]).fetchall()

        return per_second(len(ids), take_turns)


def moving_seconds(rounds):
    """The time to move every task once, at first and after so many rounds beside an open transaction."""
    with connect() as session, connect() as forgotten:
        ids = ids_in(session, TASKS)
        forgotten.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        forgotten.execute("SELECT txid_current()")
        times = [1 / per_second(1, lambda: session.execute(MOVE, [ids])) for _ in range(rounds)]
    return median(times[:5]), median(times[-5:])
