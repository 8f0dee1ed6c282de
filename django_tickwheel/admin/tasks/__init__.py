"""The task list, a task's page, and what staff can do to tasks."""
