"""The store for one host: a SQLite file, with no server to run."""
