"""Runs over time: the charts, the timeline and a task's days."""
