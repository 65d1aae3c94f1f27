"""A study and its sites as real processes on loopback, driven by the commands that users type."""

import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from rulemeld.deployment import link
from rulemeld.deployment.inspection import inspect
from rulemeld.deployment.site import SiteFolder
from rulemeld.deployment.study import Study
from rulemeld.runtime import processes
from rulemeld.settings.loading import load_settings

PATIENCE = 900
SITES = ("ash", "birch", "cedar")  # the fewest that can sum securely


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return result


class Command:
    """One `rulemeld` command, started in the background."""

    def __init__(self, process, log):
        self.process, self.log = process, log

    @property
    def output(self):
        return self.log.read_text()

    def wait(self):
        return self.process.wait(PATIENCE)

    def descendant(self, word):
        """The one process that this command started whose command line holds `word`."""
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if any(word in part for part in child.cmdline()[:4]):
                    return child
        return None


class Deployment:
    def __init__(self, root: Path, stack: ExitStack, data: dict[str, Path], **settings):
        self.root, self._stack, self._commands = root, stack, 0
        address = f"127.0.0.1:{processes.free_port()}"
        self.study = Study.create(root / "study", address, load_settings(**settings))
        self.sites = {name: self.new_site(name, path) for name, path in data.items()}
        self.study.admit([site.public_key for site in self.sites.values()])
        self.server = self.start("study", "serve", self.study.folder)
        self.nodes = {name: self.start("site", "run", s.folder) for name, s in self.sites.items()}
        self.await_sites()

    def new_site(self, name, data, invitation=None):
        invitation = invitation or self.study.invitation_file
        site = SiteFolder.create(self.root / name, invitation, data, allow_exact=True)
        site.note_seen(inspect(site).names)
        return site

    def start(self, *arguments):
        self._commands += 1
        log = self.root / f"{self._commands}-{arguments[0]}.log"
        command = ["rulemeld", *map(str, arguments)]
        return Command(self._stack.enter_context(processes.running(command, self.root, log)), log)

    def start_run(self, name, *options):
        return self.start("study", "run", self.study.folder, "--out", self.root / name, *options)

    def await_sites(self):
        def all_online():
            for command in (self.server, *self.nodes.values()):
                assert command.process.poll() is None, command.output
            time.sleep(0.5)
            return link.is_up(self.study) and link.online_sites(self.study) == set(self.sites)

        wait_until(all_online)

    def await_exchange(self, name, number, run):
        """Return the checkpoint's files once a run has finished so many exchanges."""
        checkpoint = self.root / name / "checkpoint"

        def is_reached():
            assert run.process.poll() is None, run.output
            return (checkpoint / f"{number:05}.exchange").exists()

        wait_until(is_reached)
        return sorted(checkpoint.glob("*.exchange"))

    def model(self, name):
        return (self.root / name / "model.json").read_text()


@contextmanager
def deployment(root, data, **settings):
    with ExitStack() as stack:
        yield Deployment(root, stack, data, **settings)
