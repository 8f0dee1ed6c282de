from importlib import import_module, reload

from django_tickwheel.functions import Declaration, declarations, registry

SOURCE = """\
    from django_tickwheel.functions import periodic

    @periodic(key="nightly", cron="not checked here", aliases=["old.rates"])
    @periodic(interval="1h")
    def rates(): ...
"""


def test_stacked_declarations_say_where_they_are(write_module):
    write_module("tasks", SOURCE)
    rates = import_module("depot.tasks").rates
    assert declarations() == [
        Declaration("depot.tasks.rates", "depot.tasks.rates", {"interval": "1h"}, "depot/tasks.py:4"),
        Declaration("nightly", "depot.tasks.rates", {"cron": "not checked here"}, "depot/tasks.py:3"),
    ]
    assert registry.resolve("old.rates").target is rates


def test_importing_twice_declares_once(write_module):
    write_module("tasks", SOURCE)
    module = reload(import_module("depot.tasks"))
    assert len(declarations()) == 2
    assert registry.resolve(module.rates).target is module.rates


def test_a_repeated_key_is_kept_for_the_check_to_report(write_module):
    write_module("tasks", SOURCE.replace('key="nightly", ', ""))
    import_module("depot.tasks")
    assert [each.key for each in declarations()] == ["depot.tasks.rates"] * 2
