"""What a node does beside dispatching, on other threads."""
