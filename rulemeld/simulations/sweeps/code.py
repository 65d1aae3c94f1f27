"""The code that a cell runs: rulemeld's, the user's own, and the backbone.

A cell is stale once any of it has changed, and a cluster is sent the files that it would lack.
"""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from rulemeld.importing import import_reference, is_reference
from rulemeld.learners.visionlogic.learner import DEFAULT_BACKBONE
from rulemeld.settings.run import Settings
from rulemeld.vision.features import backbone_card
from rulemeld.vision.own_models import give

PACKAGE = Path(__file__).parents[2]  # `rulemeld/`


def references(settings: Settings) -> tuple[str, ...]:
    """The settings' `package.module:name`s, other than a backbone's."""
    names = settings.strategy, settings.learner, settings.weighting, settings.aggregator
    return tuple(name for name in names if name and is_reference(name))


def backbone_name(settings: Settings) -> str | None:
    """The backbone that a run would load, if any."""
    return settings.backbone or (DEFAULT_BACKBONE if settings.learner == "visionlogic" else None)


def backbone_hash(name: str) -> str:
    """Load a backbone, unless the cache knows it, and return the hash of what it computes."""
    return backbone_card(give(name)).hash


def source_digest(named: Iterable[str]) -> str:
    """A hash of rulemeld's source, and of that behind these references."""
    digests = [_package_digest(PACKAGE)]
    for reference in named:
        root, top = _location(reference)
        if _is_installed(root):
            digests.append(_package_digest(root / top))
        else:
            digests.append(_digest(own_files(reference).values()))
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()[:12]


def own_files(reference: str) -> dict[str, Path]:
    """A reference's module and those beside it that it imports, by their paths on `sys.path`.

    Installed packages are left out: every machine has its own.
    """
    root, _ = _location(reference)
    found: dict[str, Path] = {}
    pending = [] if _is_installed(root) else [reference.partition(":")[0]]
    while pending:
        parts = pending.pop().split(".")
        for depth in range(1, len(parts) + 1) if parts[0] != PACKAGE.name else ():
            stem = "/".join(parts[:depth])
            for name in (f"{stem}/__init__.py", f"{stem}.py"):
                if name not in found and (root / name).is_file():
                    found[name] = root / name
                    pending += _imports(root / name, ".".join(name.split("/")[:-1]))
    return dict(sorted(found.items()))


def _imports(file: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _location(reference: str) -> tuple[Path, str]:
    """Import a reference. Return its folder on `sys.path`, and the file or package in that."""
    import_reference(reference)
    name = reference.partition(":")[0]
    file = Path(str(sys.modules[name].__file__))
    top = [file, *file.parents][name.count(".") + (file.name == "__init__.py")]
    return top.parent, top.name


def _is_installed(root: Path) -> bool:
    return root.name in ("site-packages", "dist-packages")


@cache
def _package_digest(path: Path) -> str:
    return _digest(sorted(path.rglob("*.py")) if path.is_dir() else [path])


def _digest(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()
