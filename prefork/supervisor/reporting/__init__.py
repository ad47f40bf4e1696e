"""What the master says about itself, and where. All of it reads the server through `view.View`."""
