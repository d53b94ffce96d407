"""Writing a file so that a failure leaves the old one whole."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from mdpkit.core.errors import ModelError

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> Path:
    """Where the path leads. Call it before a long job, so that the job is not lost."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise ModelError(f"{path}: this is not a plain file. Give a file's name.")
    if not target.parent.is_dir():
        raise ModelError(f"{path}: the folder {target.parent} does not exist. Create it first.")
    if not os.access(target.parent, os.W_OK):
        raise ModelError(f"{path}: the folder {target.parent} is read-only. Choose another.")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    target = check_writable(path)
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise ModelError(f"{path}: cannot be written: {error.strerror or error}.") from None
    finally:
        draft.unlink(missing_ok=True)
