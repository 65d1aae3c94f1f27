from pathlib import Path

import pytest

from rulemeld.errors import InputError
from rulemeld.simulations.sweeps.plan import read_sweep


def read(text, *arguments, **options):
    Path("s.toml").write_text(text, encoding="utf-8")
    return read_sweep(Path("s.toml"), *arguments, **options)


def labels(sweep):
    return [tuple(cell.labels.values()) for cell in sweep.cells if cell.is_wanted]


def test_the_grid_is_the_product_of_its_axes_over_the_shared_settings():
    sweep = read("""
        [settings]
        net = { hidden = 4, epochs = 1 }
        [grid]
        seed = [3, 4]
        net.epochs = [5, 6]
        strategy = ["ddt", "meld"]
    """)
    assert labels(sweep)[:3] == [(5, "ddt", 3), (5, "ddt", 4), (5, "meld", 3)]
    assert (len(sweep.cells), sweep.compare, sweep.reference) == (8, "strategy", "ddt")
    last = sweep.cells[-1].settings
    assert (last.net.hidden, last.net.epochs, last.strategy, last.seed) == (4, 6, "meld", 4)


def test_a_named_entry_brings_settings_and_seeds_and_a_later_axis_wins():
    sweep = read("""
        [grid]
        task = [{ name = "A", data = "iris", rounds = 7, seed = [9] }, { name = "B", rounds = 2 }]
        strategy = ["lr-xfl", { name = "meld", rounds = 0 }]
        seed = [0, 1]
    """)
    found = [(*c.labels.values(), c.settings.strategy, c.settings.rounds) for c in sweep.cells]
    assert found[:3] == [
        ("A", "lr-xfl", 9, "lr-xfl", 7),
        ("A", "meld", 9, "meld", 0),
        ("B", "lr-xfl", 0, "lr-xfl", 2),
    ]


def test_variables_come_from_the_environment_first_and_patterns_are_expanded(monkeypatch):
    for name in ("b.csv", "a.csv"):
        Path(name).touch()
    text = '[variables]\nROWS = "*.csv"\nN = 3\n[settings]\ndata = "${ROWS}"\nrounds = "${N}"'
    settings = read(text).cells[0].settings
    assert (settings.data, settings.rounds) == (("a.csv", "b.csv"), 3)
    monkeypatch.setenv("ROWS", "wine")
    assert read(text).cells[0].settings.data == ("wine",)


def test_only_keeps_entries_and_an_override_reaches_every_cell():
    text = '[grid]\nstrategy = ["ddt", "meld", "lr-xfl"]\nseed = [0, 1]'
    sweep = read(
        text, [{"sites": 3}], [("strategy", "lr-xfl"), ("strategy", "meld"), ("seed", "1")]
    )
    assert labels(sweep) == [("meld", 1), ("lr-xfl", 1)]
    assert {cell.settings.sites for cell in sweep.cells} == {3}
    assert (sweep.reference, sweep.choices) == ("ddt", {"sites": 3})
    with pytest.raises(InputError, match="'noisy-sites' is an axis of the grid"):
        read("[grid]\nnoisy-sites = [0, 1]", [{"noisy_sites": 0.5}])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[grid]\nstrategy = ["medl"]', "no strategy 'medl'. Did you mean 'meld'"),
        ('[grid]\nlearner = ["entropi"]', "no learner 'entropi'"),
        ("[grid]\nseeds = [1, 2]", "Did you mean 'seed'"),
        ("[grid]\nsite = [1, 2]", "no setting 'site'. Did you mean 'sites'"),
        ("[grid]\nsites = [3, 0]", "'sites' should be greater than or equal to 1, but is 0"),
        ("[grid]\nsites = 3", "should be a list of values"),
        ("[grid]\nsites = []", "should be a list of values"),
        ("[grid]\nseed = [1, 1]", "lists 1 twice"),
        ("[grid]\nmin-count = [1]\nmin_count = [2]", "lists 'min-count' twice"),
        ('[grid]\nsites = [2]\narm = [{ name = "x", sites = 3 }]', "overrides the axis 'sites'"),
        ('[grid]\nnet = [{ name = "small", hidden = 5 }]', "is a section"),
        (r'title = "C:\Users"', "Write paths with /"),
        ("[grid]\ntask = [{ sites = 3 }]", "needs a name"),
        ('[grid]\nrules = [{ name = "a" }]', "names a column of the results"),
        ('label = "y"', r"Put 'label' under \[settings\]"),
        ('[settings]\nout = "x"', "'out' is for single runs"),
        ('[settings]\ndata = "${NO_SUCH_NAME}"', "NO_SUCH_NAME} has no value"),
        ('[variables]\nLOOP = "${LOOP}"\n[settings]\ndata = "${LOOP}"', "LOOP} has no value"),
        ('figures = ["macro-f1"]', "Did you mean 'macro_f1'"),
        ('compare = "sites"\n[grid]\nrounds = [1, 2]', "compare names no axis"),
        ('reference = "ddt"\n[grid]\nstrategy = ["meld"]', "'ddt', which is not on its axis"),
        ("format-version = 2", "format version 2"),
        (f"[grid]\nseed = {[*range(400)]}\nrounds = {[*range(400)]}", "160,000 cells"),
    ],
    ids=lambda text: text[:30],
)
def test_a_wrong_file_is_refused_with_its_name_and_the_cause(text, message):
    with pytest.raises(InputError, match=rf"s\.toml.*{message}"):
        read(text)
