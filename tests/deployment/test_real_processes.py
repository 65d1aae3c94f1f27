"""The short version of benchmarks/deployment.py: a real SuperLink, HAProxy and three SuperNodes."""

import json
import os
import shutil
import socket
import ssl
from base64 import b64encode
from contextlib import ExitStack, closing, suppress

import httpx
import pytest
from flwr.proto.fleet_pb2 import PullMessagesRequest
from flwr.proto.node_pb2 import Node

from rulemeld.deployment import link
from rulemeld.deployment.study import Study
from rulemeld.errors import RunError
from rulemeld.protocol.roster import read_private_key
from rulemeld.runs.folder import load_run
from rulemeld.runtime import processes, superlink
from rulemeld.runtime.supernode import Fleet
from rulemeld.settings.run import Settings
from tests.deployment.deployed import SITES, wait_until
from tests.deployment.sites import MARKER

IN_THE_OPEN = "--set", "network.secure-sums=false"


@pytest.fixture(scope="module")
def local_model(deployed):
    files = [site.data for site in deployed.sites.values()]
    options = "--config", deployed.study.settings_file, "--out", deployed.root / "local"
    assert deployed.start("simulate", *files, *options, "--no-report").wait() == 0
    return deployed.model("local")


def lose_a_message(deployed, name, run):
    """Take the site's next message from the SuperLink, as a response that never arrives does."""
    site = deployed.sites[name]
    pull = PullMessagesRequest(node=Node(node_id=int((site.home / "node-id").read_text())))
    key = read_private_key(site.private_key)
    with closing(Fleet(site.invitation.address, site.invitation.authority, key)) as fleet:
        while not fleet._client.PullMessages(pull).messages_list:  # sooner than the site does
            assert run.process.poll() is None, run.output


def test_secure_sums_outlast_a_killed_supernode_and_a_lost_message(deployed, local_model):
    options = "--set", "network.secure-sums=true", "--set", "network.timeout=80"
    run = deployed.start_run("secure", *options)
    deployed.await_exchange("secure", 1, run)
    lose_a_message(deployed, "cedar", run)
    deployed.await_exchange("secure", 5, run)
    assert "cedar has not answered yet, and is asked again" in run.output
    deployed.nodes["birch"].descendant("runtime.supernode").kill()
    assert run.wait() == 0, run.output
    assert deployed.model("secure") == local_model
    assert "being restarted" in deployed.nodes["birch"].output
    assert (deployed.root / "secure/report.html").exists()

    summary = deployed.start("site", "log", deployed.sites["ash"].folder)
    assert summary.wait() == 0
    counts = [line for line in summary.output.splitlines() if "  Rows by " in line]
    assert counts and all("masked, exact" in line for line in counts)
    assert "in the open, exact  Its own accuracy" in summary.output
    for site in deployed.sites.values():
        assert (site.folder / "roster.txt").read_text() == deployed.study.roster.text

    ash = deployed.sites["ash"]
    at_the_server = [*deployed.study.folder.rglob("*"), *(deployed.root / "secure").iterdir()]
    for path in [*at_the_server, run.log, deployed.server.log, ash.folder / "sent.jsonl"]:
        assert path.is_dir() or MARKER.lower().encode() not in path.read_bytes().lower(), path
    assert ash.data.read_text().count(MARKER) == 2


@pytest.fixture(scope="module")
def resumed(deployed):
    """The name of a run that went on after its ServerApp and then its SuperLink were killed."""
    run = deployed.start_run("broken", *IN_THE_OPEN)
    finished = deployed.await_exchange("broken", 3, run)
    deployed.server.descendant("flwr-serverapp").kill()
    run.process.kill()  # rather than wait the minute that Flower takes to notice
    run.wait()

    run = deployed.start_run("broken", *IN_THE_OPEN, "--resume")
    stamps = [path.stat().st_mtime_ns for path in finished]
    deployed.await_exchange("broken", 6, run)
    deployed.server.descendant("guarded_superlink").kill()
    assert run.wait() == 1
    assert "--resume" in run.output
    assert [path.stat().st_mtime_ns for path in finished] == stamps

    deployed.await_sites()
    run = deployed.start_run("broken", *IN_THE_OPEN, "--resume")
    assert run.wait() == 0, run.output
    assert "damaged" not in run.output
    return "broken"


def test_a_resumed_run_equals_the_local_engine(deployed, resumed, local_model):
    assert deployed.model(resumed) == local_model


def test_a_review_finds_the_study_that_its_run_lies_in(deployed, resumed):
    shutil.copytree(deployed.root / resumed, deployed.study.folder / "first")
    (deployed.root / "edits.txt").write_text("ban column income")
    review = deployed.start("review", "study/first", "--edits", "edits.txt")
    assert review.wait() == 0, review.output
    history = load_run(deployed.root / "study/first-v2").history
    assert (history.version, history.edits) == (2, ("ban column income",))


def test_a_client_that_hangs_is_left_out_and_restarted(deployed):
    policy = deployed.sites["cedar"].policy_file
    kept = policy.rename(policy.with_name("kept"))
    os.mkfifo(policy)  # reading it never returns
    try:
        options = "--strategy", "ddt", "--set", "network.timeout=15", "--set", "network.quorum=2"
        run = deployed.start_run("hung", *IN_THE_OPEN, *options)
        deployed.await_exchange("hung", 1, run)
    finally:
        kept.replace(policy)
    assert run.wait() == 0, run.output
    assert "Going on without cedar" in run.output
    wait_until(lambda: "took longer than" in deployed.sites["cedar"].node_log.read_text())
    deployed.await_sites()


def test_plain_flwr_run_meets_a_sites_policy(deployed):
    policy, out = deployed.sites["cedar"].policy_file, deployed.root / "plain"
    config = deployed.root / "plain.toml"
    config.write_text('label = "ill"\nstrategy = "ddt"\n[network]\nsecure-sums = false\nquorum = 2')
    before = policy.read_text()
    policy.write_text("max-questions = 0")
    try:
        keys = {"config": str(config), "out": str(out)}
        outcome = superlink.run_app(deployed.study.app, deployed.study.home, print, keys)
    finally:
        policy.write_text(before)
    assert outcome.completed
    history = json.loads((out / "history.json").read_text())
    assert list(history["site_rows"]) == ["ash", "birch"]
    assert (
        "Set aside a reply from cedar: its budget of 0 questions is used up." in history["warnings"]
    )


def test_a_bundle_with_other_client_code_is_refused_and_never_run(deployed):
    app, trace, lines = deployed.root / "other-app", deployed.root / "it-ran", []
    shutil.copytree(deployed.study.app, app)
    project = app / "pyproject.toml"
    project.write_text(project.read_text().replace("rulemeld.clients.app:app", "other:app"))
    (app / "other.py").write_text(f"app = open({str(trace)!r}, 'w')")
    outcome = superlink.run_app(app, deployed.study.home, lines.append)
    assert not outcome.completed
    assert outcome.details.count("the run brings other client code") == len(SITES)
    assert not trace.exists()


def test_the_nodes_port_takes_no_run_and_no_registration(deployed):
    study, home = deployed.study, deployed.root / "outsider"
    superlink.write_home(home, int(study.spec.address.split(":")[1]), study.authority)
    key = deployed.new_site("outsider-site", deployed.sites["ash"].data).public_key
    for arguments in (("run", study.app), ("supernode", "register", key), ("ls",)):
        with pytest.raises(RunError, match=r"403|Forbidden|forbidden"):
            superlink.flwr(home, *arguments)
    with httpx.Client(verify=ssl.create_default_context(cafile=study.authority)) as client:

        def status(route):
            return client.post(f"https://{study.spec.address}/{route}").status_code

        closed = ("v1/fleet/register-node", "v1/runtime/acquire-task", "v1/control/start-run")
        assert [status(route) for route in closed] == [403] * 3
        assert status("v1/fleet/pull-messages") != 403


def connect(study, source):
    host, port = study.spec.address.split(":")
    return socket.create_connection((host, int(port)), 30, (source, 0))


def secured(study, connection):
    context = ssl.create_default_context(cafile=study.authority)
    return context.wrap_socket(connection, server_hostname="127.0.0.1")


@pytest.mark.parametrize(
    ("source", "framing", "status"),
    [
        ("127.0.0.9", "Content-Length: 300000000", b"413"),
        ("127.0.0.1", "Content-Length: 300000000", b"401"),  # the sites' own address
        ("127.0.0.1", "Content-Length: 4294967396", b"413"),
        ("127.0.0.1", "Transfer-Encoding: chunked", b"400"),
    ],
)
def test_a_strangers_body_is_refused_before_it_is_read(deployed, source, framing, status):
    key = b64encode(deployed.study.sites()[0].pem).decode()  # which is no secret
    head = f"POST /v1/fleet/push-object HTTP/1.1\r\nHost: a\r\nflwr-public-key: {key}\r\n{framing}"
    with secured(deployed.study, connect(deployed.study, source)) as connection:
        connection.sendall(f"{head}\r\n\r\nfffff\r\n".encode() + bytes(20_000))
        assert connection.recv(100).split()[1] == status


def test_strangers_idle_connections_leave_room_for_sites(deployed):
    study = deployed.study
    with ExitStack() as stack:
        for _ in range(600):
            with suppress(ConnectionError):
                stack.enter_context(connect(study, "127.0.0.9"))
        with pytest.raises((ConnectionError, ssl.SSLError)):
            secured(study, connect(study, "127.0.0.9"))
        for source in ("127.0.0.1", "127.0.0.10"):  # a known address, and a new site's
            secured(study, connect(study, source)).close()
    assert link.online_sites(study) == set(SITES)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_login_cannot_use_the_superlink(deployed):
    with closing(superlink.Control(deployed.study.home, deployed.study.authority)) as control:
        os.seteuid(65534)
        try:
            with pytest.raises(httpx.HTTPStatusError, match="403"):
                control.online_nodes()
        finally:
            os.seteuid(0)
    assert link.online_sites(deployed.study) == set(SITES)


def test_a_key_gets_in_only_while_it_is_admitted(deployed):
    late = deployed.new_site("late", deployed.sites["birch"].data)
    node = deployed.start("site", "run", late.folder)
    wait_until(lambda: "has not admitted this site's key" in node.output)
    assert link.online_sites(deployed.study) == set(SITES)
    deployed.study.admit([late.public_key])
    wait_until(
        lambda: "is connected" in node.output and "late" in link.online_sites(deployed.study)
    )
    deployed.study.remove("late")
    wait_until(lambda: node.output.count("has not admitted") == 2)
    assert link.online_sites(deployed.study) == set(SITES)
    processes.stop(node.process)


def test_a_site_refuses_a_server_with_another_authority(deployed):
    other = Study.create(deployed.root / "other", deployed.study.spec.address, Settings())
    site = deployed.new_site("misled", deployed.sites["birch"].data, other.invitation_file)
    node = deployed.start("site", "run", site.folder)
    assert node.wait() == 2
    assert "does not have the certificate" in node.output
