"""The exception that the command line prints without a traceback."""


class UserError(Exception):
    """An error that the user can fix. The message names the file or setting, the cause and the fix."""
