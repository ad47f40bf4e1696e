"""The supervisor, with the names of Node's cluster module."""

from prefork.cluster.cluster import Address, Cluster
from prefork.cluster.worker import Worker

__all__ = ["Address", "Cluster", "Worker"]
