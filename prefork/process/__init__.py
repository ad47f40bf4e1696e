"""What the master and its workers share: channels, shared memory, the event loop, and the operating system."""
