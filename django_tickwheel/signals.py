"""What happens, as Django signals. Each is also a record on the logger `django_tickwheel.audit`."""

from django.dispatch import Signal

task_scheduled = Signal()
task_changed = Signal()
task_unscheduled = Signal()

run_started = Signal()
run_succeeded = Signal()
run_failed = Signal()
run_skipped = Signal()

task_critical = Signal()
task_recovered = Signal()
task_overdue = Signal()

scheduler_started = Signal()
scheduler_shutdown = Signal()
