class UserError(Exception):
    """Something that the user can put right. The message names the cause and the fix."""


class TrainingError(Exception):
    """A training gave no agent. The message says why, with the worker's traceback if any."""
