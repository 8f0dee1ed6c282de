"""One round: real nodes under a steady load and a series of faults, then the audit."""

import time
from contextlib import closing, suppress
from random import Random

from tests.chaos import audit, job_audit, jobs, project
from tests.chaos.faults import Fleet
from tests.support.servers import Postgres
from tests.support.site import Site
from tests.support.waiting import wait_until

UNFINISHED = """
SELECT 1 FROM tickwheel_periodictask WHERE state <> 'finished'
UNION ALL SELECT 1 FROM tickwheel_taskrun WHERE status = 'queued' OR status = 'running' LIMIT 1
"""


def play(instants, faults, seed, *, rate, guard=True, patience=180):
    """Returns the findings and the faults dealt. `patience` is for the backlog at the end, in seconds."""
    tasks = project.TASKS + jobs.TASKS + ("" if guard else project.WITHOUT_GUARD)
    settings = project.SETTINGS + (jobs.SETTINGS if guard else jobs.WITHOUT_RULES)
    files = {"editor.py": project.EDITOR, "enqueuer.py": jobs.ENQUEUER}
    with (
        Postgres(fsync=True, max_wal_size="256MB", max_connections=200) as postgres,
        Site(tasks, settings=settings, database_url=postgres.url, files=files) as site,
        closing(Fleet(site, postgres, Random(seed))) as fleet,
    ):
        site.sql(project.JOURNAL)
        site.sql(jobs.JOURNAL)
        wait_until(lambda: len(fleet.joined()) == 3, 60, explain=fleet.nodes[0].output)
        seconds = instants / rate * 1.02 + 0.5
        editor = site.start_python(f"import editor; editor.main({rate}, {seconds}, {seed})")
        (period,) = wait_until(lambda: site.lines("period"), 60, explain=editor.output)
        start, end = map(int, period.split())
        enqueuer = site.start_python(f"import enqueuer; enqueuer.main({end})")

        while (dealt := fleet.done.total()) < faults or time.time() < end / 1e6:
            if dealt < faults and time.time() >= start / 1e6 + seconds * (dealt + 0.5) / (faults + 1):
                fleet.strike(work_is_over=time.time() > end / 1e6 + 5)
            fleet.tend()
            time.sleep(0.05)

        with suppress(AssertionError):  # the audit names whatever is left
            wait_until(
                lambda: fleet.tend() or not (editor.running or enqueuer.running or site.sql(UNFINISHED)),
                patience,
                interval=0.3,
            )
        crashed = [node for node in fleet.joined() if not node.running and node.pid not in fleet.harmed]
        assert editor.wait() == 0, editor.output()
        assert enqueuer.wait() == 0, enqueuer.output()
        survivors = fleet.close()
        harmed = fleet.harmed | set(map(int, site.lines("crashes.log")))
        with (site.root / "starts.log").open() as log:
            findings = audit.audit(
                site.sql(audit.EDITS),
                site.sql(audit.ROWS),
                log,
                end,
                harmed,
                enqueued=site.sql(job_audit.ENQUEUED),
                ends=site.lines("ends.log"),
                rules=jobs.RULES,
            )
        findings.add("processes that outlived their node", survivors)
        findings.add("nodes that ended by themselves", (node.output()[-2000:] for node in crashed))
        findings.counts["edits"] = editor.output().count("edited")
        findings.counts["jobs rolled back"] = enqueuer.output().count("rolled back")
        findings.counts["faults after the last instant"] = sum(at > end / 1e6 for at in fleet.struck_at)
        return findings, fleet.done


def report(findings, faults):
    counts = [
        "instants",
        "starts",
        "succeeded",
        "failed",
        "died",
        "timed_out",
        "cut off before the first line",
    ]
    counts += ["lost", "missed", "skipped", "cancelled", "deferred", "edits"]
    counts += ["jobs", "jobs rolled back", "most at once under a limit", "starts under a rate"]
    lines = [(name, findings.counts[name]) for name in counts]
    lines += [("faults", faults.total())]
    lines += [(f"  {kind.replace('_', ' ')}", number) for kind, number in sorted(faults.items())]
    lines += [("  after the last instant", findings.counts["faults after the last instant"])]
    problems = {"duplicates": [], "unaccounted": [], **findings.problems}
    lines += [(kind, len(examples)) for kind, examples in problems.items()]
    examples = [f"{kind}: {example}" for kind, found in problems.items() for example in found[:5]]
    return "\n".join([*(f"{name:<36}{number:>12,}" for name, number in lines), *examples])
