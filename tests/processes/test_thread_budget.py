import pytest

from tests.processes.hazards import setting

pytestmark = pytest.mark.slow


def test_one_function_leaves_threads_for_others_and_all_together_keep_to_workers(hazards):
    hazards.nodes(setting(WORKERS=8, PROCESSES=2))
    # A coroutine needs no thread. Its ticks show that the node has had time to start more.
    hazards.add_canary(function="note_in_loop")

    def settles_at(prefix, expected):
        def count():
            return sum(start.key.startswith(prefix) for start in hazards.written("starts"))

        hazards.until(lambda: count() >= expected)
        hazards.catches_up(seconds=0.5)
        assert count() == expected

    hazards.add_many("flood", 10, "wait")
    settles_at("flood", 7)
    assert hazards.run("note").status == "succeeded"

    for number in range(3):
        hazards.add(f"other-{number}", "query", args=[True])
    settles_at("other", 1)

    keys = [f"flood-{number}" for number in range(10)] + [f"other-{number}" for number in range(3)]
    for key in keys:
        hazards.release(key)
    assert {hazards.ended(key).status for key in keys} == {"succeeded"}
