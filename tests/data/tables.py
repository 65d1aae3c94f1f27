"""Short ways to read a table in a test."""

from rulemeld.data.reading import read_table
from rulemeld.settings.tables import ColumnSettings, ReadingSettings


def read(source, columns=None, expected=(), features=(), **reading):
    columns = {name: ColumnSettings(**given) for name, given in (columns or {}).items()}
    return read_table(
        source, ReadingSettings(**reading), columns, expected=expected, features=features
    )


def read_text(folder, content, **options):
    path = folder / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read(path, **options)


def cells_of(table):
    return {name: column.cells() for name, column in table.columns.items()}
