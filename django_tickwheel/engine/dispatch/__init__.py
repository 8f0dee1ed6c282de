"""The dispatch loop and its three steps: scheduling, claiming and recording. Start with `dispatcher`."""
