"""Saved policies. The format is in docs/formats.md."""

from typing import Any

from mdpkit.core.errors import ModelError
from mdpkit.core.protocols import Model
from mdpkit.storage.archive import read_archive, write_archive
from mdpkit.storage.atomic import PathLike

FORMAT, VERSION = "mdpkit-policy", 1


def write_policy(model: Model, policy: Any, path: PathLike) -> None:
    kind, arrays = model.pack_policy(policy)
    write_archive(path, FORMAT, VERSION, {"kind": kind, "fingerprint": model.fingerprint}, arrays)


def read_policy(model: Model, path: PathLike) -> Any:
    header, arrays = read_archive(path, FORMAT, VERSION)
    if (saved := str(header.get("fingerprint"))) != model.fingerprint:
        raise ModelError(
            f"{path}: this policy was saved for another model (fingerprint {saved[:12]}, not "
            f"{model.fingerprint[:12]}). Load it with the model that it was made for."
        )
    try:
        return model.unpack_policy(header["kind"], arrays)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ModelError(f"{path}: the policy is damaged ({error}). Save it again.") from None
