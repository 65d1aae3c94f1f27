"""A strategy of your own: one rule for the rarest class, grown one condition at a time.

It sees only counts that are summed over the sites. Evidence, figures and the report come as usual.
"""

import rulemeld

CONDITIONS_IN_THE_RULE = 2


def one_rule(sites: rulemeld.Sites):
    (members,) = sites.count([[]])  # every row matches a clause with no conditions
    rarest, clause = members.argmin(), []
    for _ in range(CONDITIONS_IN_THE_RULE):
        longer = [[*clause, condition] for condition in sites.conditions]
        counts = sites.count(longer)  # by clause and class, in one exchange
        f1 = 2 * counts[:, rarest] / (counts.sum(axis=1) + members[rarest])
        clause = longer[f1.argmax()]
    return [(clause, sites.classes[rarest])]


if __name__ == "__main__":
    print(rulemeld.simulate("breast-cancer", strategy=one_rule))
