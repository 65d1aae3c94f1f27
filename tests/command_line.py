"""Run the command line in this process."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

from rulemeld.cli.main import main


class Output(NamedTuple):
    out: str
    err: str


def command(*arguments, code=0):
    """Return what the command printed, having checked its exit code."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    assert ended.value.code == code, err.getvalue()
    return Output(out.buffer.getvalue().decode(), err.getvalue())
