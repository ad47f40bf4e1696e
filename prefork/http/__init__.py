"""HTTP/1.1 as bytes in and bytes out: parsing, framing, limits and response writing, with no I/O."""
