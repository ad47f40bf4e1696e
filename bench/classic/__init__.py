"""The classic cluster experiment: `python -m bench classic`."""
