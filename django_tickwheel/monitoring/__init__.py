"""Tells people and their tools how the scheduler is doing."""
