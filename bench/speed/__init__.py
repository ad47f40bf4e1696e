"""What a request costs, beside the best of the other servers."""
