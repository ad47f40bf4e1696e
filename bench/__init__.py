"""Measurements of prefork beside other servers. Linux only; all load goes to loopback."""
