"""Write one CSV file for each of three made-up hospitals, to try the commands that need files.

The rows are scikit-learn's breast tumour records. An existing `my-sites` is left alone.
"""

import sys
from pathlib import Path

from sklearn.datasets import load_breast_cancer

SITES = ("leeds", "porto", "turku")

folder = Path("my-sites")
if folder.exists():
    sys.exit(f"{folder} exists already. Use its files, or run this in another folder.")
folder.mkdir()

records = load_breast_cancer(as_frame=True)
table = records.data.rename(columns=lambda name: name.replace(" ", "_"))
table["diagnosis"] = records.target_names[records.target]
for number, site in enumerate(SITES):
    table[number :: len(SITES)].to_csv(folder / f"{site}.csv", index=False)
    print(f"Wrote {folder / site}.csv")
