"""The proxy beside nginx and HAProxy."""
