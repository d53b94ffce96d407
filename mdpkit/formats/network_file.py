"""Networks in TOML."""

import tomllib
from pathlib import Path

from mdpkit.core.errors import ModelError
from mdpkit.queueing.network import Network

LARGEST_FILE = 2_000_000  # bytes


def read_network(path: Path) -> Network:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
        if len(content) > LARGEST_FILE:
            raise ModelError(f"a network file has at most {LARGEST_FILE:,} bytes.")
        words = tomllib.loads(content.decode("utf-8-sig"))
        named = any(key.lower() == "name" for key in words)
        return Network(**(words if named else {"name": path.stem, **words}))
    except OSError as error:
        raise ModelError(f"{path}: cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ModelError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ModelError(f"{path}: not valid TOML: {error}.") from None
    except RecursionError:
        raise ModelError(f"{path}: nested far deeper than a network's four levels.") from None
    except ValueError as error:
        raise ModelError(f"{path}: {error}") from None
