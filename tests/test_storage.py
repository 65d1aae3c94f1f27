import os
import stat

import pytest

from rulemeld.errors import RunError
from rulemeld.storage import write_atomically


@pytest.mark.parametrize(("secret", "mode"), [(True, 0o600), (False, 0o666)])
def test_a_file_has_its_mode_from_the_moment_that_it_exists(tmp_path, monkeypatch, secret, mode):
    path, born_with, real_open = tmp_path / "key", [], os.open
    path.write_text("an older file, which anyone may read")

    def watched_open(*arguments, **options):
        descriptor = real_open(*arguments, **options)
        born_with.append(stat.S_IMODE(os.fstat(descriptor).st_mode))
        return descriptor

    monkeypatch.setattr(os, "open", watched_open)
    umask = os.umask(0)
    try:
        write_atomically(path, "new", secret=secret)
    finally:
        os.umask(umask)
    assert born_with == [mode]
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


def test_a_failed_write_names_the_file_and_leaves_no_draft(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(RunError, match=r"Cannot write .*taken"):
        write_atomically(tmp_path / "taken", "text")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]
