"""The load-balancing proxy: routes, the choice of backend, the relay, and the registries that name backends."""
