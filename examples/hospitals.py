"""Four hospitals learn rules for heart disease together, and an expert corrects them."""

import argparse
import os
from pathlib import Path

import rulemeld

EDITS = [
    "ban column ca  # hardly any hospital but Cleveland measured it",
    "pin if cp = 4 and exang = 1 then yes  # no typical chest pain, but angina on exercise",
]


def main(folder: Path, out: Path) -> None:
    files = sorted(folder.glob("*.csv"))
    if not files:
        raise SystemExit(f"{folder} holds no CSV files. Name the folder of the hospitals' files.")

    # Each file is one site. Only counts travel between the sites and the server.
    first = rulemeld.simulate(files, label="disease", out=out / "first", overwrite=True)
    print(first)

    # A review scores the expert's edits at the sites, on the same test rows.
    reviewed = first.review(EDITS)
    reviewed.save(out / "reviewed", overwrite=True)
    review = reviewed.history["reviews"][-1]
    print("\nAccuracy before and after the edits:")
    for site, before in review["before"]["sites"].items():
        print(f"  {site:<12} {before['accuracy']} -> {review['after']['sites'][site]['accuracy']}")

    # Striking rules leaves gaps. A new search fills them, and keeps to the edits.
    edits = out / "reviewed" / "standing-edits.txt"
    final = rulemeld.simulate(
        files, label="disease", edits=edits, out=out / "final", overwrite=True
    )
    print(f"\n{final}")

    print(f"\n{final.predict(files[0]).head()}")
    (out / "final" / "rules.sql").write_text(final.export("sql", table="patients"), "utf-8")
    print(f"\nOpen {out / 'final' / 'report.html'} in a browser.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(os.environ.get("RULEMELD_DATA", "data"), "heart")
    parser.add_argument("folder", nargs="?", type=Path, default=default)
    parser.add_argument("--out", type=Path, default=Path("runs/hospitals"))
    main(**vars(parser.parse_args()))
