"""No hidden count follows from those that are shown, and no warning in the report quotes a cell."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rulemeld
from rulemeld.runs.disclosure import hide_in_line, hide_in_table
from tests.command_line import command
from tests.next_site.clinics import clinic


def determined(hidden):
    """The hidden cells that the sums of rows and columns fix. The last column holds row totals."""
    rows, columns = np.nonzero(hidden)
    signs = np.where(columns == hidden.shape[1] - 1, -1, 1)
    sums = np.vstack(
        [
            (rows == np.arange(len(hidden))[:, None]) * signs,
            columns == np.arange(hidden.shape[1])[:, None],
        ]
    )
    return np.isclose(np.diag(np.linalg.pinv(sums) @ sums), 1) if len(rows) else np.array([], bool)


@settings(max_examples=200)
@given(st.integers(0, 9999), st.integers(2, 6), st.integers(2, 6), st.sampled_from([12, 60]))
def test_no_hidden_cell_of_a_table_can_be_solved_for(seed, rows, columns, most):
    counts = np.random.default_rng(seed).integers(1, most, (rows, columns))
    counts[0] += 5
    counts[:, 0] += 5 * (np.arange(rows) < rows - seed % 2)
    hidden = hide_in_table(
        np.where(counts < 5, None, counts).tolist(), counts.sum(1), counts.sum(0), 5
    )
    assert hidden[:, :-1][counts < 5].all() and hidden.any() == (counts < 5).any()
    assert not determined(hidden).any()
    whole = np.column_stack([counts, counts.sum(1)]) * hidden
    assert all(left == 0 or left >= 5 for left in (*whole.sum(0), *whole.sum(1)[~hidden[:, -1]]))


def test_the_smallest_shown_count_joins_a_hidden_one():
    assert hide_in_line({"a": 48, "b": 50, "c": None, "d": 0}, 100, 5) == {"a", "c"}
    assert hide_in_line({"a": 48, "b": None, "c": None}, 55, 5) == {"b", "c"}
    assert hide_in_line({"a": 48, "b": 50}, 98, 5) == set()


@pytest.fixture(scope="module")
def sites():
    """The last has just two ill patients."""
    few = clinic(9, 200)
    few = pd.concat([few[few.state == "well"], few[few.state == "ill"][:2]])
    return {"a": clinic(0), "b": clinic(1), "c": clinic(2), "few": few}


def test_two_patients_follow_from_nothing_in_the_exports(sites):
    run = rulemeld.simulate(sites, test_fraction=0)
    rules = pd.read_csv(io.StringIO(run.export("csv")))
    at_sites = rules.filter(like="support at")
    assert at_sites["support at few"].isna().all() and at_sites.notna().any(axis=None)
    assert (at_sites.isna().sum(axis=1) >= 2).all()
    assert (rules.support - at_sites.sum(axis=1) >= 5).all()
    ill = run.view("participants").query("characteristic == 'class ill'").set_index("site")["count"]
    assert ill.isna().sum() == 2 and np.isnan(ill["few"])
    assert ill["all"] == sum((own.state == "ill").sum() for own in sites.values())


def test_a_small_rule_does_not_follow_from_the_other_rules_or_the_coverage():
    frame = clinic(0)
    run = rulemeld.simulate(frame, sites=1, test_fraction=0)
    lightest = frame.weight.nsmallest(3).max()
    model = run.review([f"pin if weight <= {lightest} then ill"], data=frame)._model
    small, next_smallest, largest = (line.evidence for line in model.lines)
    assert (small.support, small.precision, next_smallest.support) == (None, None, None)
    assert next_smallest.precision > 0.9 and largest.support > 200


def test_a_small_subgroup_takes_another_with_it(sites):
    frames = {
        name: own.assign(
            ward=np.where(own.index < 3, "rare", np.where(own.index % 3, "big", "small"))
        )
        for name, own in sites.items()
        if name != "few"
    }
    found = rulemeld.simulate(frames, label="state", subgroup="ward").metrics["test"]["subgroups"]
    assert 0 < found["ward = rare"]["rows"] < 5
    assert [own["accuracy"] is None for own in found.values()] == [False, True, True]


def test_the_page_quotes_no_cell_and_no_path(tmp_path):
    frame = clinic(0).astype({"weight": object})
    frame.loc[3, "weight"], frame.loc[4, "state"] = "Mrs Quillfeather", None
    (folder := tmp_path / "confidential").mkdir()
    frame.to_csv(folder / "rows.csv", index=False)
    assert "Quillfeather" in command("simulate", folder / "rows.csv", "--out", tmp_path / "run").err
    (tmp_path / "edits.txt").write_text("ban rule 1")
    command("review", tmp_path / "run", "--edits", tmp_path / "edits.txt")
    for name in ("run", "run-v2"):
        page = (tmp_path / name / "report.html").read_text()
        assert "Quillfeather" not in page and "confidential" not in page
        assert "2 note(s) on the input files" in page
        assert "Quillfeather" in command("show", tmp_path / name).err
