"""Messages between a master and its worker, beside Node's cluster module."""
