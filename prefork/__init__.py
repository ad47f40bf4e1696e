"""A pre-fork HTTP server, job runner and proxy."""
