"""The job queue beside huey, Dramatiq and RQ. Run `python -m bench.jobs`."""
