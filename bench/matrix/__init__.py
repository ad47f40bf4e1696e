"""Every interface on inputs that nothing was tuned to, with the best peer beside each."""
