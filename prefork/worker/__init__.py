"""What runs below the master: a `template` for each release, and the workers that it forks.

A kind of worker is a module with `run(runtime)`, and optionally `prepare(settings)` and `preloaded(app)`, which
the template calls before it forks.
"""
