"""Sends runs to the workers of another engine, and follows them there."""
