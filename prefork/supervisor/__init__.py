"""The master. `policy` decides, `loop` acts, and `lending` holds the connections. It never imports the app."""
