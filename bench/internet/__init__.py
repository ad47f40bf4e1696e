"""TLS and HTTP/2: what they cost, and whether the promises hold over them."""
