"""What runs functions: threads, an event loop, worker processes, Celery and django.tasks."""
