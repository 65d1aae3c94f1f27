"""The public API as it was released. Add to it, but never change or remove anything."""

import inspect
from typing import Any

from sklearn.base import BaseEstimator, ClassifierMixin

import rulemeld

SURFACE = """
FlowerStrategy(*, config=None, **settings)
FlowerStrategy.aggregate_evaluate(self, server_round, replies)
FlowerStrategy.aggregate_train(self, server_round, replies)
FlowerStrategy.configure_evaluate(self, server_round, arrays, config, grid)
FlowerStrategy.configure_train(self, server_round, arrays, config, grid)
FlowerStrategy.finish(self, arrays)
FlowerStrategy.start(self, grid, initial_arrays=None, num_rounds=None, timeout=None, \
train_config=None, evaluate_config=None, evaluate_fn=None)
FlowerStrategy.summary(self)
InputError: ValueError
Learner()
Learner.classify(self, weights, inputs)
Learner.initial_weights(self, concepts, classes, rng)
Learner.relevant_concepts(self, weights)
Learner.train(self, weights, inputs, labels, rng)
Learner.training_loss(self, weights, inputs, labels)
RuleClassifier(*, strategy=None, sites=None, max_literals=None, random_state=0, settings=None, \
check=True)
RuleClassifier.apply(self, X)
RuleClassifier.fit(self, X, y, *, groups=None)
RuleClassifier.load(run)
RuleClassifier.predict(self, X)
RuleClassifier.predict_proba(self, X)
Run.at_size(self, max_literals)
Run.classes
Run.evaluate(self, data, *, mapping=None, check=True, group=None, subgroup=(), **reading)
Run.export(self, to, *, table=None, dialect=None, keys=(), explain=False, view=None, \
class_name=None)
Run.history
Run.learning_curves(self, by='rounds')
Run.metrics
Run.predict(self, data, *, mapping=None, check=True, keys=(), **reading)
Run.review(self, edits, *, data=None, test_data=None, grid=None)
Run.rules
Run.save(self, out, *, overwrite=False, report=True)
Run.to_sympy(self)
Run.validate(self, data=None, *, grid=None, sites=None, site_column=None, mappings=None, \
check=True, group=None, subgroup=(), **reading)
Run.view(self, name, *, class_name=None)
RunError: RuntimeError
Sites.classes
Sites.conditions
Sites.count(self, clauses)
Sites.proposed
explain(run, image, *, out=None, backbone=None, **settings)
ground(run, images, *, out=None, per_predicate=5, backbone=None, **settings)
load(run, *, backbone=None)
make_client_app(*, data=None, learner=None, backbone=None)
name_predicates(run, names)
probe(run, images, *, out=None, limit=100, seed=0, backbone=None)
simulate(data=None, *, config=None, **settings)
"""
NOT_MADE_BY_USERS = ("Run", "Sites")
SCIKIT_LEARNS = {*dir(BaseEstimator), *dir(ClassifierMixin), "set_fit_request", "set_score_request"}


def arguments(found: Any):
    if not callable(found):
        return ""
    parameters = inspect.signature(found).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def describe(name):
    found = getattr(rulemeld, name)
    if name.endswith("Error"):
        yield f"{name}: {found.__base__.__name__}"
        return
    if name not in NOT_MADE_BY_USERS:
        yield name + arguments(found)
    for member in dir(found):
        if not member.startswith("_") and member not in SCIKIT_LEARNS:
            yield f"{name}.{member}{arguments(getattr(found, member))}"


def test_the_names_members_and_arguments_are_those_that_were_released():
    assert dir(rulemeld) == sorted(rulemeld.__all__)
    found = [line for name in dir(rulemeld) for line in describe(name)]
    assert found == SURFACE.strip().splitlines()
