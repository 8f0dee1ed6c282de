from django_tickwheel.text import TEXT_LIMIT

WAYS = ["exit", "transaction", "flood", "nul", "surrogate", "nan", "object", "text"]


def test_each_gets_an_honest_record_and_harms_no_other(project):
    nodes = project.nodes("", "")
    project.add_canary()
    for how in WAYS:
        project.add(how, "misbehave", args=[how])
    project.add("crash", "misbehave", args=["crash"], isolated=True)
    runs = {how: project.ended(how) for how in [*WAYS, "crash"]}

    failed = {how for how, run in runs.items() if run.status == "failed"}
    assert failed == {"exit", "transaction", "nul", "surrogate", "crash"}
    assert {runs[how].status for how in runs.keys() - failed} == {"succeeded"}
    assert "SystemExit: 3" in runs["exit"].error
    assert "signal 9" in runs["crash"].reason
    assert project.site.sql("SELECT name FROM auth_group") == []
    flood = runs["flood"].output
    assert flood.startswith("first") and flood.endswith("last\n") and len(flood.encode()) <= TEXT_LIMIT
    assert r"a\x00b" in runs["nul"].error and r"a\x00b" in runs["nul"].output
    assert r"a\ud800b" in runs["surrogate"].error and r"a\ud800b" in runs["surrogate"].output
    assert runs["text"].result == r"a\x00\ud800b"
    assert "nan" in runs["nan"].result
    assert "object" in runs["object"].result

    project.catches_up()
    project.assert_each_instant_once()
    assert all(node.running for node in nodes)
