"""The forms for tasks, jobs and backfills, and their fields."""
