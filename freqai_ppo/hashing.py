import hashlib
import json

import numpy as np


def digest(*values: object) -> str:
    """Of arrays and JSON values. Stored files are named by it, so it must never change."""
    hashed = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            hashed.update(np.ascontiguousarray(value).ravel().data)
        else:
            hashed.update(json.dumps(value, sort_keys=True).encode())
    return hashed.hexdigest()[:16]
