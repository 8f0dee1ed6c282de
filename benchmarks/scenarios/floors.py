"""What the database alone needs for the work of other scenarios. No scheduler can be quicker than this."""

from benchmarks.scenarios import scenario
from benchmarks.table import Row

BARE_SQL = "benchmarks.programs.bare_sql"


@scenario("targets", "postgres")
def floors(bench, database):
    """The work of `enqueue`, `wake`, `burst`, `limit`, `backlog` and `open-transaction` in plain SQL."""
    if database != "postgres":
        return

    def with_jobs(jobs, function, **arguments):
        with bench.project(database) as project:
            project.call("enqueue_together", count=jobs)
            project.sql("ANALYZE")
            return project.call(function, BARE_SQL, **arguments)

    many, few, rounds = bench.size(10_000), bench.size(2000), bench.size(300)
    rate = with_jobs(1, "insert_rate", count=bench.size(400), rounds=3)
    yield Row("Plain SQL: insert a job's row and commit", "rows/s", rate)
    seconds = with_jobs(1, "pick_up_seconds", count=5 if bench.options.quick else 31)
    yield Row("Plain SQL: insert a job, notify, and claim it in another process", "ms", seconds * 1000)
    yield Row(f"Plain SQL: claim {many:,} jobs", "s", with_jobs(many, "claiming_seconds"))
    for at_once, count in ((10, many), (1, few)):
        rate = with_jobs(count, "turn_taking_rate", at_once=at_once)
        yield Row(f"Plain SQL: finish {at_once} and claim {at_once} in each commit", "runs/s", rate)
    with bench.project(database) as project:
        project.call("add_repeating", count=500, work="instant")
        first, last = project.call("moving_seconds", BARE_SQL, rounds=rounds)
    work = f"Plain SQL: move 500 tasks, the {rounds}th time beside an open transaction"
    yield Row(work, "ms", last * 1000, "the first times", first * 1000)
