"""Settings: what they are (`settings`), how values are spelled (`values`), where they come from (`sources`)."""

from prefork.config.settings import Settings

__all__ = ["Settings"]
