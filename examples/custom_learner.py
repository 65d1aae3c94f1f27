"""A learner of your own: logistic regression, explained by its largest weights.

Agreeing on concepts, averaging the weights, and making and choosing rules are rulemeld's job.
"""

import numpy as np

import rulemeld

STEPS = 100
LEARNING_RATE = 0.2
CONCEPTS_IN_A_RULE = 4


class Logistic(rulemeld.Learner):
    def initial_weights(self, concepts, classes, rng):
        return {"weight": np.zeros((concepts, classes)), "bias": np.zeros(classes)}

    def train(self, weights, inputs, labels, rng):
        """One round of gradient descent at a site. Any randomness must come from `rng`."""
        for _ in range(STEPS):
            logits = inputs @ weights["weight"] + weights["bias"]
            error = np.exp(logits - logits.max(axis=1, keepdims=True))
            error /= error.sum(axis=1, keepdims=True)
            error[np.arange(len(error)), labels] -= 1
            weights["weight"] -= LEARNING_RATE * inputs.T @ error / len(error)
            weights["bias"] -= LEARNING_RATE * error.mean(axis=0)
        return weights

    def classify(self, weights, inputs):
        return (inputs @ weights["weight"] + weights["bias"]).argmax(axis=1)

    def relevant_concepts(self, weights):
        return np.argsort(-np.abs(weights["weight"].T), axis=1)[:, :CONCEPTS_IN_A_RULE]


if __name__ == "__main__":
    print(rulemeld.simulate("breast-cancer", learner=Logistic(), strategy="lr-xfl", rounds=3))
