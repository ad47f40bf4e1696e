"""Jobs over HTTP: the dashboard and JSON API for operators, and `--jobs-path` for an app's own pages."""
