"""Expected errors, which do not indicate a bug."""


class UserError(Exception):
    """An error that the user can fix. Its message is shown verbatim, without a traceback."""


class TransientError(Exception):
    """The system is temporarily between two states. Retry the whole operation."""
