"""MPICH's launcher, with every socket on loopback."""

import os
import shutil
import sys
from pathlib import Path

SEARCH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
MPIEXEC = shutil.which("mpiexec", path=SEARCH)
LOOPBACK = {
    "UCX_TLS": "self,sm",
    "UCX_NET_DEVICES": "lo",
    "FI_PROVIDER": "sockets",
    "FI_SOCKETS_IFACE": "lo",
}


def launch(ranks):
    where = ("-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo")
    return [MPIEXEC, *where, "-n", str(ranks), sys.executable]
