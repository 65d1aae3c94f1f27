"""The optional libraries that images need."""

from importlib.util import find_spec

from rulemeld.errors import InputError


def require_vision() -> None:
    """Say how to install what is missing, without the cost of importing what is there."""
    missing = [name for name in ("PIL", "torch", "torchvision", "timm") if not find_spec(name)]
    if missing:
        raise InputError(
            f"Images need {', '.join(missing)}. Install the vision extra: "
            "pip install 'rulemeld[vision]'"
        )
