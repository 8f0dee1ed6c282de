"""What `base.py` does around every request."""
