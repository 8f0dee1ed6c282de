"""Worker processes, which run functions outside the node's own process.

    node -> template -> guard -> worker

`supervisor`, `worker_pool` and `worker_handle` are the node's side. `template`, `guard` and `worker` are
each one of the other processes, and `pipes` is what passes between a node and a worker.
"""
