"""What runs functions: threads, an event loop, child processes and other engines."""
