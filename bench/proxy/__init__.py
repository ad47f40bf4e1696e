"""The proxy beside nginx."""
