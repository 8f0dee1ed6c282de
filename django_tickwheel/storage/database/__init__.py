"""A storage on the project's own database, shared by any number of nodes."""
