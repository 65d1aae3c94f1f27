"""A damaged run folder gives a result or one message, and never a traceback."""

import contextlib
import json
import shutil
from random import Random

import pandas as pd
import pytest

import rulemeld
from rulemeld.logic.formulas import MAX_CLAUSE_LENGTH
from rulemeld.runs.exports import FORMATS

JUNK = [None, True, 0, -1, 2, 0.5, 1e308, 10**400, float("nan"), float("inf"), "", "x", "\ud800"]
JUNK += ["age", "ward", "date", "category", "number", "is missing", ">", "yes", "\0", [], {}]
JUNK += [[[]], ["a", "a"], [1, "a"], {"x": 1}, [["age", ">", "a"]], [["seen", ">", 1e300]]]
ROWS = pd.DataFrame(
    {
        "age": [20 + i % 50 if i % 9 else None for i in range(120)],
        "ward": ["abc"[i % 3] for i in range(120)],
        "seen": [f"2024-01-{1 + i % 28}" for i in range(120)],
        "ill": ["yes" if i % 3 == 0 or i % 28 > 20 else "no" for i in range(120)],
    }
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    rulemeld.simulate(ROWS, strategy="lr-xfl", sites=2, rounds=2, out=folder, report=False)
    return folder


def damage(value, random):
    """Replace, remove or repeat one part of a JSON value, at any depth."""
    if not value or not isinstance(value, dict | list) or random.random() < 0.1:
        return random.choice(JUNK)
    copy = value.copy()
    keys = list(value) if isinstance(value, dict) else range(len(value))
    key = random.choices(keys, [len(json.dumps(value[key])) ** 0.5 for key in keys])[0]
    action = random.random()
    if action < 0.05:
        del copy[key]
    elif action < 0.15 and isinstance(value, list):
        copy.append(value[key])
    else:
        copy[key] = damage(value[key], random)
    return copy


def use_in_every_way(path):
    """Return whether the run could be opened."""
    try:
        run = rulemeld.load(path)
    except rulemeld.InputError:
        return False
    str(run).encode()
    with contextlib.suppress(rulemeld.InputError):
        assert run.predict(ROWS[:9])["probability"].between(0, 1).all()
        run.evaluate(ROWS[:9])
    for to in FORMATS:
        with contextlib.suppress(rulemeld.InputError):
            run.export(to).encode()
    return True


@pytest.mark.parametrize(
    ("name", "cases"), [("model", 400), ("settings", 60), ("metrics", 40), ("history", 40)]
)
def test_damaged_json(saved, tmp_path, name, cases):
    path = shutil.copytree(saved, tmp_path / "run") / f"{name}.json"
    whole, opened = json.loads(path.read_text()), 0
    for seed in range(cases):
        path.write_text(json.dumps(damage(whole, Random(seed))))
        opened += use_in_every_way(path.parent)
    assert 0 < opened < cases


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors"])
def test_damaged_bytes(saved, tmp_path, name):
    path = shutil.copytree(saved, tmp_path / "run") / name
    whole, random = path.read_bytes(), Random(0)
    for _ in range(40):
        at = random.randrange(min(len(whole), 400))
        path.write_bytes(whole[:at] + random.choice([b"\xff", b"7", b'"']) + whole[at + 1 :])
        use_in_every_way(path.parent)
        path.write_bytes(whole[:at])
        assert not use_in_every_way(path.parent)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: "[" * 100_000, "is damaged"),
        (lambda model: " " * 2**27 + "{}", "is larger than 128 MiB"),
        (lambda model: str([0] * 12_000_000), "more than 11,184,810 keys and values"),
        (
            lambda model: json.dumps(model).replace(
                '"features": [', '"features": [' + "0," * 20_000
            ),
            "at vocabulary.features.0",
        ),
        (lambda model: "9" * 5000, "is damaged"),
        (lambda model: json.dumps(model | {"format_version": 99}), "Upgrade rulemeld"),
        (lambda model: json.dumps(model | {"majority": "maybe"}), "unknown class"),
        (
            lambda model: json.dumps(model).replace(
                '"when": [', '"when": [' + '["age", ">", 1], ' * (MAX_CLAUSE_LENGTH + 1), 1
            ),
            "rules.0.when.*at most 256",
        ),
    ],
)
def test_the_message_says_what_is_wrong(saved, tmp_path, change, message):
    path = tmp_path / "model.json"
    path.write_text(change(json.loads((saved / "model.json").read_text())))
    with pytest.raises(rulemeld.InputError, match=rf"model\.json.*{message}"):
        rulemeld.load(path)
