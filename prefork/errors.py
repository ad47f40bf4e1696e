"""The one exception that is shown to users as a sentence, with no traceback."""


class PreforkError(Exception):
    """A mistake or a condition that the user can mend. The message names the cause and the way out."""
