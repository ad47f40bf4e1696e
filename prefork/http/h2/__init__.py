"""The server's side of HTTP/2 (RFC 9113), between bytes and heads. There is no I/O here, and no clock."""
