"""How much memory a job may plan to use."""

from pathlib import Path

import psutil

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def usable_bytes() -> float:
    """Most of the free memory, within a container's limit, which psutil does not see."""
    free = psutil.virtual_memory().available
    for path in map(Path, CONTAINER_LIMITS):
        if path.exists() and (limit := path.read_text().strip()).isdigit():
            free = min(free, int(limit) - psutil.Process().memory_info().rss)
    return float(0.85 * free)


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.3g} GB"
