"""A seeded chaos run: numbered requests and jobs while the server is reloaded, scaled, killed and stalled."""
