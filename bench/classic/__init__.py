"""The classic cluster experiment, which `python -m bench` runs when it is given no command."""
