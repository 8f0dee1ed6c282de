"""A storage that keeps nothing beyond the process and makes no query."""
