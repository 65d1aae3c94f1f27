"""A two-node Ray cluster on loopback, whose nodes cannot see one folder."""

import os
import sys
import time
from contextlib import contextmanager, suppress

import psutil

from rulemeld.runtime import processes

NODES = """
import signal, sys
from ray.cluster_utils import Cluster

cluster = Cluster()
node = {"num_cpus": 1, "object_store_memory": 10**8}
cluster.add_node(gcs_server_port=int(sys.argv[1]), include_dashboard=False, **node)
cluster.add_node(**node)
print("Both nodes are up.", flush=True)
signal.pause()
"""
HIDING = 'mount -t tmpfs none "$0" && exec "$@"'


@contextmanager
def two_nodes(hidden):
    """Yield the address, the nodes' parent process, and the folder of their temporary files."""
    port = processes.free_port()
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    blind = ["unshare", "--mount", *as_root, "sh", "-c", HIDING, hidden]
    with processes.short_scratch_folder() as scratch:
        log, start = scratch / "nodes.log", [*blind, sys.executable, "-c", NODES, str(port)]
        own = {"TMPDIR": str(scratch), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        with processes.running(start, scratch, log, **own) as parent:
            while "Both nodes are up" not in log.read_text():
                assert parent.poll() is None, log.read_text()
                time.sleep(0.2)
            yield f"127.0.0.1:{port}", psutil.Process(parent.pid), scratch


def can_hide_folders():
    as_root = "" if os.geteuid() == 0 else "--map-root-user"
    return os.system(f"unshare --mount {as_root} true 2>/dev/null") == 0


def busy_workers(parent):
    found = []
    for process in parent.children(recursive=True):
        with suppress(psutil.Error):
            if "".join(process.cmdline()).startswith("ray::_work"):
                found.append(process)
    return found
