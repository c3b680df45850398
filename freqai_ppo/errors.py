"""The errors that the package raises, and its logger."""

import logging
import zipfile
import zlib

logger = logging.getLogger("freqai_ppo")

# Exit statuses, which are freqtrade's too
FAILED = 2
INTERRUPTED = 130  # as a shell reports Ctrl-C

# What reading a cut or foreign file raises.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
)


class UserError(Exception):
    """Something that the user can put right. The message names the cause and the fix."""


class DamagedError(UserError, ValueError):
    """A file is not what it should be."""


class TrainingError(Exception):
    """A training gave no agent. The message says why, with the worker's traceback if any."""


class StoppedError(Exception):
    """The bot is stopping. What was under way is dropped, and must not be taken for a failure."""
