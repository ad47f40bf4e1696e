"""A figure for each promise, and what the server takes in memory."""
