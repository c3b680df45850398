"""Short digests, which name stored files and seed random draws."""

import hashlib
import json

import numpy as np


def digest(*values: object) -> str:
    """Return 16 hexadecimal digits that depend on these arrays and JSON values.

    Stored files are named by it, and members are seeded by it, so it must never change.
    """
    hashed = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            hashed.update(np.ascontiguousarray(value).ravel().data)
        else:
            hashed.update(json.dumps(value, sort_keys=True).encode())
    return hashed.hexdigest()[:16]


def digest_by_value(value: object) -> str:
    """Return the digest of a JSON value, in which 1 and 1.0 are the same number."""
    return digest(json.loads(json.dumps(value), parse_int=float))
