"""The master's dealings with the world outside. Each listens to the loop's events, and never makes the loop wait."""
