"""Scripts in processes of their own, which start without importing the libraries again."""

import os
import runpy
import socket
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from avalanche_ssocl.experiments import sweep

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
PATIENCE = 300


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _as_main(command, environment, log):
    os.environ.update(environment)
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")


def run_script(*command, ranks=1):
    """What the first rank prints. Several ranks get the environment that torchrun gives them."""
    shared = os.environ | LOOPBACK | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    with TemporaryDirectory() as logs:
        processes = []
        for rank in map(str, range(ranks)):
            own = {"WORLD_SIZE": str(ranks), "RANK": rank, "LOCAL_RANK": rank}
            given = list(map(str, command)), shared | own, Path(logs, rank)
            processes.append(sweep._launcher().Process(target=_as_main, args=given))
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join(PATIENCE)
                assert process.exitcode == 0, Path(logs, "0").read_text()
        finally:
            for process in processes:
                if process.is_alive():
                    process.kill()
        return Path(logs, "0").read_text()
