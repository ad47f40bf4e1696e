"""Small and large inputs that nothing was tuned to."""
