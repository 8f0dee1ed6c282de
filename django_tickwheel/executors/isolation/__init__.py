"""Child processes for isolated runs: node (`child.Child`) -> `guard` -> `worker`."""
