import numpy as np
import pytest


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RULEMELD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def untrained(tmp_path_factory):
    """Save a timm architecture with seeded random weights, and return its backbone name."""
    timm = pytest.importorskip("timm", reason="the vision extra is not installed")
    import torch
    from safetensors.torch import save_file

    def save(architecture, seed=0):
        file = tmp_path_factory.getbasetemp() / f"{architecture}-{seed}.safetensors"
        if not file.exists():
            torch.manual_seed(seed)
            model = timm.create_model(architecture, num_classes=5)
            for module in model.modules():
                if isinstance(module, torch.nn.BatchNorm2d):  # fresh ones do nothing
                    module.running_var.uniform_(0.5, 2)
                    module.weight.data.uniform_(0.5, 1.5)
            save_file(model.state_dict(), file)
        return f"{architecture}@{file}"

    return save


@pytest.fixture(scope="session")
def paint():
    """Write noisy pictures of plain colours, one subfolder for each colour."""
    image = pytest.importorskip("PIL.Image", reason="the vision extra is not installed")
    colours = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}

    def write(folder, each, seed=0, names=tuple(colours)):
        rng = np.random.default_rng(seed)
        for name in names:
            (folder / name).mkdir(parents=True)
            for number in range(each):
                pixels = colours[name] + rng.integers(-25, 25, 3) + rng.integers(-15, 15, (8, 8, 3))
                image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.png")
        return folder

    return write
