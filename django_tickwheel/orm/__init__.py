"""Turns writes through the models, and `loaddata`, into proper edits."""
