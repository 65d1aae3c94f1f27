"""The user's own models, of which settings, messages and stored runs hold only a name.

A name alone imports nothing. It stands for a model once this machine's user has given that model.
"""

from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import cached_property
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from rulemeld.errors import InputError
from rulemeld.importing import failure, import_reference, is_reference, working_folder

if TYPE_CHECKING:
    from rulemeld.vision.backbones import Backbone

# What `backbone=` takes: a name, `(module, transform)`, or a function that returns that pair.
BackboneSource = str | PathLike[str] | tuple[Any, Any] | Callable[..., Any]

_in_use: dict[str, "OwnModel"] = {}


class OwnModel:
    """A model given as objects, named `<ItsClass>`, or as `package.module:function`."""

    def __init__(self, source: BackboneSource) -> None:
        self._source = source
        if isinstance(source, str | PathLike):
            self.name = fspath(source)
            if not is_reference(self.name):
                raise InputError(f"{self.name!r} is not of the form package.module:function.")
        else:
            net = source[0] if isinstance(source, tuple | list) and source else source
            self.name = f"<{getattr(net, '__name__', type(net).__name__)}>"
            _ = self.backbone  # The copy is made now, for the user may go on training.

    def use_as(self, name: str) -> None:
        """Let this model answer to a name, in this process."""
        _in_use[name] = self

    @cached_property
    def backbone(self) -> "Backbone":
        """A frozen copy of the model. A reference is imported, and called, on first use."""
        from rulemeld.vision.backbones import Backbone
        from rulemeld.vision.pretrained import copy_own, is_net

        given = import_reference(self._source) if isinstance(self._source, str) else self._source
        if callable(given) and not is_net(given):
            try:
                with chdir(working_folder()):
                    given = given()
            except Exception as error:
                raise failure(f"Calling {self.name}", error) from error
        return Backbone(self.name, copy_own(self.name, given))


def is_own(name: object) -> bool:
    """Whether a backbone's name is that of a user's code, and not a library's or a file's."""
    return isinstance(name, str) and (is_reference(name) or name.startswith("<"))


def give(source: BackboneSource) -> str:
    """Take a backbone that this machine's user has given, and return its name.

    A reference starts afresh each time, since the weights that it reads may have changed.
    """
    source = fspath(source) if isinstance(source, PathLike) else source
    if isinstance(source, str) and not is_reference(source):
        return source
    model = OwnModel(source)
    model.use_as(model.name)
    return model.name


@contextmanager
def names_restored() -> Iterator[None]:
    """Undo the block's `use_as`, so that a site leaves alone a server or a site in its process."""
    before = dict(_in_use)
    try:
        yield
    finally:
        _in_use.clear()
        _in_use.update(before)


def own_model(name: object) -> OwnModel | None:
    """Return the model that was last given under a name, if any."""
    return _in_use.get(str(name))


def not_given(name: str) -> InputError:
    """Return the error for work that needs a user's model, when only its name is at hand."""
    if is_reference(name):
        how = f"If you trust that code, add --backbone {name} (in Python, backbone={name!r})."
    else:
        how = "Give it with --backbone MODULE:FUNCTION, or in Python backbone=(model, transform)."
    return InputError(
        f"This needs the model {name}, and no code is imported unless you name it. {how}"
    )
