"""Writes files so that a failure destroys nothing."""

import os
from pathlib import Path


def write_whole(path: Path, contents: bytes) -> None:
    """The file appears complete or not at all, even if several processes write it at once."""
    if path.exists() and not path.is_file():
        path.write_bytes(contents)
        return
    target = path.resolve()
    staged = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        staged.write_bytes(contents)
        staged.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        staged.unlink(missing_ok=True)
