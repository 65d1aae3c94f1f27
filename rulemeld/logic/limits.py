"""The largest input that rulemeld accepts. Each limit lies well above what studies bring."""

MAX_ROWS = 20_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 500_000_000
MAX_CLASSES = 1_000
MAX_CATEGORIES = 1_000
MAX_CLAUSE_LENGTH = 256
MAX_RULES = 20_000
