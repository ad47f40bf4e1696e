"""The job queue beside Celery, huey, Dramatiq and RQ. Run `python -m bench.jobs`."""
