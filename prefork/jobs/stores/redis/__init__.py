"""The store for many hosts: Redis or Valkey."""
