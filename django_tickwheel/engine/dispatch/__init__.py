"""From a timer to a recorded outcome. Start with `dispatcher`."""
