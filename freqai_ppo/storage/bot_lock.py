"""One bot to a record."""

from filelock import BaseFileLock, FileLock, Timeout

from freqai_ppo.errors import UserError
from freqai_ppo.storage.folders import Folders


def locked_for_bot(folders: Folders) -> BaseFileLock:
    """Take the record's lock. The system frees it when the process ends, also after a kill."""
    folders.records.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folders.records / "bot.lock", thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(
            f'Another bot is running with freqai.identifier "{folders.name}", and two would spoil '
            f"the track record in {folders.records}. Stop it, or give this one another identifier."
        ) from None
    return lock
