"""HTTP/1.0 and HTTP/1.1 as bytes in and bytes out (RFC 9112)."""
