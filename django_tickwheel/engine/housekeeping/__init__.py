"""What a node does beside dispatching, on threads of its own."""
