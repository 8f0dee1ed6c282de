from django_tickwheel.models.alert import Alert
from django_tickwheel.models.audit import AuditEntry
from django_tickwheel.models.calendar import Calendar
from django_tickwheel.models.node import Cluster, Lock, Node
from django_tickwheel.models.run import TaskRun
from django_tickwheel.models.run_summary import RunSummary, UncountedRuns
from django_tickwheel.models.submission import Submission
from django_tickwheel.models.task import PeriodicTask

__all__ = [
    "Alert",
    "AuditEntry",
    "Calendar",
    "Cluster",
    "Lock",
    "Node",
    "PeriodicTask",
    "RunSummary",
    "Submission",
    "TaskRun",
    "UncountedRuns",
]
