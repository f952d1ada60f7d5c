"""Two hosts on one machine: network namespaces that are joined to each other, and to nothing else.

Ranks on them talk over TCP. Making them needs root and the program `ip`.
"""

import os
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

ADDRESSES = "192.0.2.1", "192.0.2.2"  # of a range that is reserved for examples
_LINK = "wire"

# mpiexec calls this in place of ssh: with a flag, an address and the words of a command.
_REMOTE_SHELL = """#!/bin/sh
host=$2
shift 2
exec ip netns exec "{prefix}$host" sh -c "$*"
"""


def _ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


class Hosts:
    def __init__(self, folder):
        prefix = f"graphnet-{os.getpid()}-"
        self.names = [prefix + address for address in ADDRESSES]
        shell = folder / "remote-shell"
        shell.write_text(_REMOTE_SHELL.format(prefix=prefix))
        shell.chmod(0o755)
        self.prefix = ["ip", "netns", "exec", self.names[0]]
        self.environment = {
            "HYDRA_LAUNCHER": "ssh",
            "HYDRA_LAUNCHER_EXEC": str(shell),
            "HYDRA_IFACE": _LINK,
            "UCX_TLS": "self,tcp",
            "UCX_NET_DEVICES": _LINK,
            "FI_PROVIDER": "tcp",
            "FI_TCP_IFACE": _LINK,
        }
        self.options = ["-hosts", ",".join(ADDRESSES)]

    def connect(self):
        first, second = self.names
        _ip("-n", first, "link", "add", _LINK, "type", "veth", "peer", _LINK, "netns", second)
        for name, address in zip(self.names, ADDRESSES, strict=True):
            _ip("-n", name, "address", "add", f"{address}/24", "dev", _LINK)
            for link in "lo", _LINK:
                _ip("-n", name, "link", "set", link, "up")
        # The kernel takes up to a second to mark a link as running, and MPI ignores it until then.
        deadline = time.monotonic() + 10
        while not all("state UP" in _ip("-n", x, "link", "show", _LINK) for x in self.names):
            assert time.monotonic() < deadline, "the link did not come up"
            time.sleep(0.05)

    def bytes_received(self):
        counter = f"/sys/class/net/{_LINK}/statistics/rx_bytes"
        return int(_ip("netns", "exec", self.names[1], "cat", counter))

    def unplug_second(self):
        """As in a power cut: no packet says that it has gone."""
        _ip("-n", self.names[1], "link", "set", _LINK, "down")
        _kill_all_in(self.names[1])


def _kill_all_in(name):
    for process in _ip("netns", "pids", name).split():
        with suppress(ProcessLookupError):
            os.kill(int(process), signal.SIGKILL)


@contextmanager
def two_hosts(folder):
    hosts = Hosts(folder)
    with ExitStack() as cleanup:
        for name in hosts.names:
            adding = ["ip", "netns", "add", name]
            if not shutil.which("ip") or subprocess.run(adding, capture_output=True).returncode:
                pytest.skip("making network namespaces needs root and the program ip")
            cleanup.callback(_ip, "netns", "delete", name)
            cleanup.callback(_kill_all_in, name)
        hosts.connect()
        yield hosts
