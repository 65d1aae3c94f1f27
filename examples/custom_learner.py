"""A learner of your own: logistic regression, explained by its largest weights.

A learner for tables writes four methods. Agreeing on concepts, averaging the weights, and choosing
among the sites' rules are rulemeld's job.
"""

import numpy as np

import rulemeld

STEPS = 100
LEARNING_RATE = 0.2
CONCEPTS_IN_A_RULE = 4


class LogisticLearner(rulemeld.Learner):
    def initial_weights(self, brief):
        """At the server. Weights are named arrays, which keep their shapes from round to round."""
        classes, concepts = len(brief.agreed.classes), len(brief.agreed.concepts)
        return {
            "weight": np.zeros((concepts, classes), np.float32),
            "bias": np.zeros(classes, np.float32),
        }

    def train(self, rows, weights, brief, rng):
        """At a site: one round of gradient descent. Any randomness must come from `rng`."""
        inputs = rulemeld.net_inputs(rows, brief.agreed)  # by row and concept, 1 where it holds
        weight, bias = weights["weight"].copy(), weights["bias"].copy()
        for _ in range(STEPS):
            logits = inputs @ weight + bias
            error = np.exp(logits - logits.max(axis=1, keepdims=True))
            error /= error.sum(axis=1, keepdims=True)
            error[np.arange(len(error)), rows.labels] -= 1
            weight -= LEARNING_RATE * inputs.T @ error / len(error)
            bias -= LEARNING_RATE * error.mean(axis=0)
        return {"weight": weight, "bias": bias}

    def classify(self, rows, weights, brief):
        """At a site: the position of the model's class for each row."""
        inputs = rulemeld.net_inputs(rows, brief.agreed)
        return (inputs @ weights["weight"] + weights["bias"]).argmax(axis=1)

    def explain(self, rows, weights, brief, connector):
        """At a site: name each class's weightiest concepts, and have rules made from them."""
        relevant = np.argsort(np.abs(weights["weight"].T), axis=1)[:, -CONCEPTS_IN_A_RULE:]
        predicted = self.classify(rows, weights, brief)
        return rulemeld.propose_rules(
            rows, predicted, relevant.tolist(), brief.agreed, self.settings.lr_xfl, connector
        )


if __name__ == "__main__":
    print(rulemeld.simulate("breast-cancer", learner=LogisticLearner, strategy="lr-xfl", rounds=3))
