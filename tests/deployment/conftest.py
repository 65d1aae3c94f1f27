import pytest

from rulemeld.deployment.proxy import find_haproxy
from rulemeld.errors import InputError
from tests.deployment.deployed import SITES, deployment
from tests.deployment.sites import MARKER, make_sites, write_table


@pytest.fixture
def sites(tmp_path):
    return make_sites(tmp_path)


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    """A served study with three connected sites. A marker lies in a cell and in a malformed row."""
    try:
        find_haproxy()
    except InputError as error:
        pytest.skip(str(error))
    root, extra = tmp_path_factory.mktemp("deployed"), [f"50,{MARKER},20,no", f"1,2,{MARKER},3,4"]
    data = {
        name: write_table(root / f"{name}.csv", seed, extra=extra if name == "ash" else ())
        for seed, name in enumerate(SITES)
    }
    with deployment(
        root, data, label="ill", network={"secure_sums": False}, meld={"steps": 4}
    ) as running:
        yield running
