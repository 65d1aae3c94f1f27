"""Random rule lists over columns with awkward names, for property tests, and a reader."""

from rulemeld.logic.formulas import Condition, tidy
from rulemeld.logic.grammar import parse_rule
from rulemeld.logic.rules import Rule, RuleList
from rulemeld.logic.vocabulary import Feature, Vocabulary
from rulemeld.runs.model import Evidence, RuleModel, StoredRule
from rulemeld.settings.tables import ReadingSettings

NAMES = ["a=False", "class", "1st", "a & b", "größe", 'x"y', "and", "prediction", "t", "a.b"]
NAMES += ["'); DROP TABLE t; --", "<b>%s</b>", "back\\slash", "=1+1", "$x_{1}^2#~"]
CATEGORIES = [
    ("Admin.", "O'Neil", "Über", "a\\b", "none", "7", "50% off"),
    ("no", "Yes"),
    ("None", "NA", "EU"),
]
CLASSES = ("3", "it's", '=HYPERLINK("x")', ">50K")
NUMBERS = [0.0, 0.1, 0.3, 0.1 + 0.2, 55.0, -2.5, 1e-7, 1e22]
DAYS = [-400.0, 19750.0, 19753.0, 19753.00001, 19753.5, 19760.25]


def draw_rules(random):
    """Return a rule list and its vocabulary."""
    features = tuple(_draw_feature(random, name) for name in random.sample(NAMES, 4))
    clauses = [
        tidy(_draw_condition(random, random.choice(features)) for _ in range(random.randint(1, 3)))
        for _ in range(random.randrange(8))
    ]
    rules = [Rule(clause, i % 3) for i, clause in enumerate(clauses) if clause is not None]
    return RuleList(tuple(rules), 3), Vocabulary("label", CLASSES, features, ())


def _draw_feature(random, name):
    kinds = [("number", ()), ("number", ()), ("number", (0.0, 1.0)), ("date", ())]
    return Feature(name, *random.choice([*kinds, *(("category", names) for names in CATEGORIES)]))


def _draw_condition(random, feature):
    if random.random() < 0.15:
        return Condition(feature.name, random.choice(["is missing", "is present"]))
    if feature.values:
        return Condition(feature.name, random.choice(["=", "!="]), random.choice(feature.values))
    number = round(random.uniform(-99, 99), random.randrange(18))
    value = random.choice(DAYS if feature.kind == "date" else [*NUMBERS, *[number] * 8])
    return Condition(feature.name, random.choice(["<", "<=", ">", ">=", "=", "!="]), value)


def parse_rules(text, vocabulary):
    """Read a printed list back: a rule on each line, and `otherwise` on the last."""
    *lines, last = text.split("\n")
    keyword, _, outcome = last.partition(" ")
    assert keyword == "otherwise"
    (otherwise,) = parse_rule(f"if true then {outcome}", vocabulary)
    rules = tuple(rule for line in lines for rule in parse_rule(line, vocabulary))
    return RuleList(rules, otherwise.label)


def model_of(rules, vocabulary, codes=()):
    evidence = Evidence(
        support=9, precision=0.5, interval=None, probability=0.5, rivals={}, sites={}
    )
    *lines, last = (
        StoredRule(when=clause, then=vocabulary.classes[label], evidence=evidence)
        for clause, label in (*rules.rules, ((), rules.otherwise))
    )
    return RuleModel(
        classes=vocabulary.classes, majority=last.then, rules=lines, otherwise=last, details={},
        class_formulas=False, learner="entropy", reading=ReadingSettings(), vocabulary=vocabulary,
        missing_codes=dict.fromkeys(vocabulary.by_name, codes),
    )  # fmt: skip
