"""Real databases, each as a function that runs statements and returns the last one's rows.

The servers are a test's own, and listen only on a private socket.
"""

import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import duckdb
import pytest

USER = "nobody" if os.geteuid() == 0 else None  # the servers refuse to run as root


@contextmanager
def in_process(engine):
    connection = engine.connect(":memory:")
    if engine is duckdb:
        connection.execute("SET TimeZone = 'Asia/Tokyo'; SET threads = 1")
    yield lambda *statements: [connection.execute(own).fetchall() for own in statements][-1]


@contextmanager
def server_folder(program, *places):
    found = shutil.which(program) or max(
        (p for own in places for p in Path("/").glob(own)), default=0
    )
    if not found:
        pytest.skip(f"{program} is not installed")
    with tempfile.TemporaryDirectory() as folder:
        if USER:
            shutil.chown(folder, USER)
        yield folder, Path(found).resolve()


def run(folder, *command, script=""):
    done = subprocess.run(
        command, input=script.encode(), user=USER, cwd=folder, capture_output=True, timeout=120,
        env={"PGCLIENTENCODING": "UTF8", "PGTZ": "Asia/Tokyo", "PATH": os.environ["PATH"]},
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    lines = done.stdout.decode().splitlines()
    return [tuple(None if own == "NULL" else own for own in line.split("\t")) for line in lines]


@contextmanager
def postgresql():
    with server_folder("initdb", "usr/lib/postgresql/*/bin/initdb") as (folder, initdb):
        control = partial(run, folder, initdb.with_name("pg_ctl"), "-D", "data")
        run(folder, initdb, "-D", "data", "--no-sync", "-E", "UTF8", "--locale", "C.UTF-8")
        control(
            "start",
            "-l",
            "log",
            "-o",
            f"-k {folder} -c listen_addresses='' -c fsync=off -c jit=off",
        )
        options = "-XAtq", "-F", "\t", "-P", "null=NULL", "-h", folder, "-v", "ON_ERROR_STOP=1"
        client = partial(run, folder, initdb.with_name("psql"), *options, "postgres")
        try:
            yield lambda *statements: client(script="\n".join(statements))
        finally:
            control("stop", "-m", "immediate")


@contextmanager
def mariadb():
    with server_folder("mariadbd", "usr/sbin/mariadbd") as (folder, program):
        common = "--no-defaults", f"--socket={folder}/socket"
        options = f"--datadir={folder}", "--skip-networking", "--skip-grant-tables", "--skip-innodb"
        options += "--default-storage-engine=Aria", "--default-time-zone=+09:00"
        Path(folder, "test").mkdir(mode=0o777)
        Path(folder, "test").chmod(0o777)
        client = partial(
            run,
            folder,
            "mariadb",
            *common,
            "-BNr",
            "--binary-mode",
            "--default-character-set=utf8mb4",
            "test",
        )
        with subprocess.Popen(
            [program, *common, *options], user=USER, stderr=subprocess.DEVNULL
        ) as server:
            try:
                while not Path(folder, "socket").exists():
                    assert server.poll() is None
                    time.sleep(0.05)
                yield lambda *statements: client(script="\n".join(statements))
            finally:
                server.kill()


ENGINES = {
    "sqlite": partial(in_process, sqlite3),
    "duckdb": partial(in_process, duckdb),
    "postgresql": postgresql,
    "mysql": mariadb,
}
