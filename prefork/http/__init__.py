"""HTTP with no I/O. Heads and answers are values that belong to no version; `h1` turns them into bytes and back."""
