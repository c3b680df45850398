import zipfile
import zlib

# What reading a cut or foreign file raises.
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, AttributeError)


class UserError(Exception):
    """Something that the user can put right. The message names the cause and the fix."""


class TrainingError(Exception):
    """A training gave no agent. The message says why, with the worker's traceback if any."""
