"""A private network whose one interface leads nowhere, to see what a command listens on and sends.

Commands run in it without the variables by which `.ci/run` hides what Ray and Flower would do.
"""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

SET_UP = """
echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6  # whose chatter would count as packets
set -e
ip link set lo up
ip link add name lan type veth peer name nowhere
ip address add 192.0.2.2/24 dev lan
ip link set lan up
ip link set nowhere up
ip route add default via 192.0.2.1
echo ready
read _
"""
HIDING = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED"
HIDING += "FLWR_TELEMETRY_ENABLED", "FLWR_DISABLE_UPDATE_CHECK"
LOOPBACK = {"127.0.0.1", "[::1]", "[::ffff:127.0.0.1]"}


class Network:
    def __init__(self, holder):
        self._devices = Path(f"/proc/{holder}/net/dev")
        self.enter = ["nsenter", "--target", str(holder), "--net", "env"]
        self.enter += [f"--unset={name}" for name in HIDING]

    def listeners(self):
        """The host of each port that is open."""
        listed = subprocess.check_output([*self.enter, "ss", "-Hltn"], text=True)
        return [line.split()[3].rpartition(":")[0] for line in listed.splitlines()]

    def packets_sent(self):
        (line,) = (line for line in self._devices.read_text().splitlines() if "lan:" in line)
        return int(line.split()[10])


@contextmanager
def dead_end():
    command, pipe = ["unshare", "--net", "sh", "-c", SET_UP], subprocess.PIPE
    if os.name != "posix" or os.system("unshare --net ip link 2>/dev/null >&2"):
        pytest.skip("a private network needs Linux, iproute2 and root")
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as holder:
        assert holder.stdout.readline() == "ready\n"
        yield Network(holder.pid)
