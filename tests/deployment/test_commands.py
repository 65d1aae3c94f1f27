import stat
import subprocess
import sys
import tomllib
from datetime import timedelta
from pathlib import Path

import pytest

from rulemeld.cli.main import main
from rulemeld.deployment import credentials
from tests.deployment.sites import write_table
from tests.next_site.clinics import clinic


@pytest.fixture
def rulemeld(tmp_path, monkeypatch, capsys):
    """Run a command beside a study whose sample is `data.csv`; give (exit code, all output)."""

    def run(line):
        with pytest.raises(SystemExit) as exit_:
            main(line.split())
        return exit_.value.code, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    write_table(Path("data.csv"), 0)
    assert run("study create study --address study.example.org:9443 --like data.csv")[0] == 0
    return run


def create_site(rulemeld, name="ash", data="data.csv", options=""):
    options += " --allow-exact"
    line = f"site create {name} --invitation study/invitation.toml --data {data} {options}"
    code, output = rulemeld(line)
    assert code == 0, output
    return output


def test_the_invitation_holds_the_layout_but_no_cell_and_no_key(rulemeld):
    text = Path("study/invitation.toml").read_text()
    invitation = tomllib.loads(text)
    assert invitation["columns"] == {"age": "number", "ward": "text", "income": "number"}
    assert (invitation["classes"], invitation["settings"]) == (["no", "yes"], {"label": "ill"})
    assert "north" not in text and "PRIVATE" not in text


def test_both_ends_show_the_same_fingerprints_and_keys_are_the_owners_alone(rulemeld):
    created = create_site(rulemeld)
    for line in ("study admit study ash/ash.pub", "study invite study"):
        assert rulemeld(line)[1].split("fingerprint ")[1].splitlines()[0] in created
    for secret in ("ash/private.key", "study/tls/server.pem"):
        assert stat.S_IMODE(Path(secret).stat().st_mode) == 0o600
    assert "ash: not connected" in rulemeld("study status study")[1]
    assert rulemeld("study remove study ash")[0] == 0
    assert "ash" not in rulemeld("study status study")[1]


def test_both_ends_show_the_same_roster(rulemeld):
    create_site(rulemeld)
    create_site(rulemeld, "elm")
    assert "the roster will be that of the first run" in rulemeld("site check ash")[1]
    admitted = rulemeld("study admit study elm/elm.pub ash/ash.pub")[1]
    fingerprint = admitted.split("roster now has the fingerprint ")[1].splitlines()[0]
    assert fingerprint in rulemeld("study status study")[1]
    Path("ash/roster.txt").write_text(Path("study/roster.txt").read_text(), newline="\r\n")
    assert f"is ash, elm, with the fingerprint {fingerprint}" in rulemeld("site check ash")[1]
    assert fingerprint not in rulemeld("study remove study elm")[1]
    Path("ash/roster.txt").write_text("ash")
    code, output = rulemeld("site check ash")
    assert (code, "Ask the lead for the study's roster.txt" in output) == (2, True)


@pytest.mark.parametrize(
    ("days", "code", "complaint"), [(-0.5, 2, "expired on"), (30, 0, "expires on")]
)
def test_a_certificate_is_issued_again_when_it_ends(rulemeld, monkeypatch, days, code, complaint):
    with monkeypatch.context() as patch:
        patch.setattr(credentials, "_CERTIFICATE_LIFETIME", timedelta(days))
        old = rulemeld("study renew study")[1]
    result, output = rulemeld("study invite study")
    assert (result, complaint in output, "study renew" in output) == (code, True, True)
    new = rulemeld("study renew study")[1]
    assert old != new == rulemeld("study invite study")[1]


def test_a_study_moves_to_a_new_address_with_its_sites(rulemeld):
    create_site(rulemeld)
    rulemeld("study admit study ash/ash.pub")
    file = Path("study/study.toml")
    before = tomllib.loads(file.read_text())
    assert rulemeld("study renew study --address 192.0.2.7:443")[0] == 0
    moved = {"address": "192.0.2.7:443", "listen": "0.0.0.0:443"}
    assert tomllib.loads(file.read_text()) == before | moved
    assert 'address = "192.0.2.7:443"' in Path("study/invitation.toml").read_text()
    assert "ash: not connected" in rulemeld("study status study")[1]
    assert rulemeld("study invite study")[0] == 0
    file.write_text(file.read_text().replace("192.0.2.7", "192.0.2.8"))
    assert "was not made for 192.0.2.8" in rulemeld("study invite study")[1]


@pytest.mark.parametrize("command", ["study", "site"])
def test_windows_is_told_that_it_needs_linux(command):
    script = "import sys, zoneinfo, rulemeld.cli.main as cli; sys.platform = 'win32'; cli.main()"
    done = subprocess.run([sys.executable, "-c", script, command, "run", "x"], capture_output=True)
    assert done.stderr == b"Error: A study and its sites need Linux. On Windows, use WSL 2.\n"


def test_check_says_what_would_be_sent(rulemeld):
    write_table(Path("own.csv"), 1, rows=99, extra=["50,attic,20,no"])
    create_site(rulemeld, data="own.csv")
    code, output = rulemeld("site check ash")
    assert code == 0
    assert "training rows (83) and test rows (17)" in output
    assert "'north'" in output and "attic" not in output
    assert rulemeld("site log ash") == (0, "Nothing has left ash.\n")


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("income", "incme", "The column 'income' is missing. Did you mean 'incme'?"),
        (",yes", ",yess", "The label 'yess' is not one of the study's classes. Did you mean 'yes'"),
        ("age,ward", "ward,age", "'age' is text here, but number in the study."),
        (",ill", ",sick", "no label column 'ill'"),
    ],
)
def test_check_and_run_name_what_does_not_fit(rulemeld, old, new, complaint):
    Path("own.csv").write_text(Path("data.csv").read_text().replace(old, new))
    create_site(rulemeld, data="own.csv")
    for command in ("check", "run"):
        code, output = rulemeld(f"site {command} ash")
        assert (code, complaint in output) == (2, True), output


def test_check_holds_the_policy_against_the_study(rulemeld):
    create_site(rulemeld)
    Path("ash/policy.toml").write_text('columns = ["age", "ward", "ill"]')
    assert "The study uses 'income', which the policy forbids" in rulemeld("site check ash")[1]
    Path("ash/policy.toml").write_text("min-row = 3")
    assert "policy.toml: There is no setting 'min-row'" in rulemeld("site check ash")[1]


def test_a_site_says_how_its_own_file_is_laid_out(rulemeld):
    Path("own.txt").write_text(Path("data.csv").read_text().replace(",", "~"))
    create_site(rulemeld, data="own.txt", options="--separator ~")
    assert rulemeld("site check ash")[0] == 0


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("study create new --address nowhere", "should be HOST:PORT"),
        ("study create new --address a:1 --set noisy-sites=0.5", "belongs to a simulation"),
        ("study create new --address a:1 --strategy centralised", "cannot run at real sites"),
        ("study create study --address a:1", "exists already"),
        ("study admit study ash/private.key", "this is a private key"),
        ("study admit study data.csv", "not an ECDSA public key"),
        ("study admit study ash/ash.pub twin/ash.pub", "has the same name"),
        ("study remove study ash", "has no site 'ash'"),
        ("study renew study --address nowhere", "should be HOST:PORT"),
        ("study run study", "has no sites yet"),
        ("study run ash", "is not a study folder"),
        ("site check study", "is not a site folder"),
        ("site create new --invitation data.csv --data data.csv", "data.csv"),
        ("site create new --invitation study/invitation.toml --data gone.csv", "does not exist"),
        ("site create new --invitation study/invitation.toml --data data.csv --name a/b", "a/b"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_behind(rulemeld, line, complaint):
    create_site(rulemeld)
    create_site(rulemeld, "twin", options="--name ash")
    before = sorted(Path().rglob("*"))
    code, output = rulemeld(line)
    assert (code, complaint in output) == (2, True), output
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize("option", ["--like sample.csv", "--codebook codebook.toml"])
def test_check_names_every_misfit_and_a_mapping_mends_them(rulemeld, option):
    clinic(0).to_csv("sample.csv", index=False)
    assert rulemeld("codebook sample.csv --out codebook.toml")[0] == 0
    assert rulemeld(f"study create other --address a:1 {option}")[0] == 0
    own = clinic(1)
    own = own.assign(
        years=own.years * 12, anaemic=own.anaemic + 1, urea=own.urea.mask(own.index < 30, -9)
    )
    own.loc[own.index.repeat(3)].to_csv("own.csv", index=False)
    assert rulemeld("site create ash --invitation other/invitation.toml --data own.csv")[0] == 0
    code, output = rulemeld("site check ash")
    faults = output.partition("does not fit the study.")[2]
    assert code == 2
    assert all(words in faults for words in ("'years'", "'anaemic' has '2'", "-9", "600 of 900"))
    own.to_csv("own.csv", index=False)
    Path("map.toml").write_text(
        "[columns]\nyears.divide = 12\nanaemic.recode = {1 = 0, 2 = 1}\nurea.missing = [-9]"
    )
    line = "site create elm --invitation other/invitation.toml --data own.csv --mapping map.toml"
    assert rulemeld(line)[0] == rulemeld("site check elm")[0] == 0


def test_the_four_hospitals_fit_a_study_that_is_like_one_of_them(rulemeld, real_data):
    assert (
        rulemeld(f"study create heart --address a:1 --like {real_data}/heart/cleveland.csv")[0] == 0
    )
    for file in real_data.glob("heart/*.csv"):
        rulemeld(f"site create {file.stem} --invitation heart/invitation.toml --data {file}")
        code, output = rulemeld(f"site check {file.stem}")
        assert code == 0, output
