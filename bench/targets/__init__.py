"""The figures that prefork sets out to reach."""
