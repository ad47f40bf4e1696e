"""What is still answered in time when more arrives than can be served."""
