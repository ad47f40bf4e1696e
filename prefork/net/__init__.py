"""Sockets on a reactor: writing without blocking, room for what slow clients leave, and who is at the other end."""
