"""The first page: what is wrong, and the controls over all nodes."""
