import numpy as np
import pytest
import torch

from rulemeld.learners import entropy_net
from rulemeld.settings.run import NetSettings

SETTINGS = NetSettings(temperature=0.6, entropy_weight=0.05, epochs=5)


def problem(rows=40, classes=3, hidden=4, dtype=np.float64):
    rng = np.random.default_rng(1)
    weights = entropy_net.initial_weights(classes, hidden, 6, rng)
    weights = {name: (3 * array).astype(dtype) for name, array in weights.items()}
    return weights, rng.random((rows, 6)).astype(dtype), rng.integers(0, classes, rows)


def torch_loss(parameters, inputs, labels):
    """The layer as its paper writes it: the inputs are scaled, not the weights."""
    alpha = torch.softmax(parameters["weight"].abs().sum(1) / SETTINGS.temperature, dim=1)
    scaled = torch.tensor(inputs)[None] * (alpha / alpha.max(1, keepdim=True).values)[:, None]
    hidden = scaled @ parameters["weight"].transpose(1, 2) + parameters["bias"][:, None]
    logits = (torch.nn.functional.leaky_relu(hidden) @ parameters["unit"]).T
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(labels))
    return logits, loss - SETTINGS.entropy_weight * (alpha * alpha.log()).sum()


def as_parameters(weights):
    return {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}


@pytest.mark.parametrize("shape", [{}, {"rows": 700, "classes": 40, "hidden": 20}])
def test_outputs_and_gradients_match_autograd(shape):
    weights, inputs, labels = problem(**shape)
    parameters = as_parameters(weights)
    logits, loss = torch_loss(parameters, inputs, labels)
    loss.backward()
    ours = entropy_net.logits(weights, inputs, SETTINGS.temperature)
    np.testing.assert_allclose(ours, logits.detach(), atol=1e-10)
    kernel = entropy_net._Net(weights, SETTINGS.temperature)
    gradients = entropy_net._Loss(kernel, inputs, labels, SETTINGS.entropy_weight).gradient()
    for name, gradient in kernel.named(gradients).items():
        np.testing.assert_allclose(gradient, parameters[name].grad, atol=1e-10)


def test_training_matches_torch_adamw_and_leaves_its_input_alone():
    weights, inputs, labels = problem()
    parameters = as_parameters(weights)
    trained = entropy_net.fit(weights, inputs, labels, SETTINGS)
    assert all((weights[name] == parameters[name].detach().numpy()).all() for name in weights)
    optimiser = torch.optim.AdamW(parameters.values(), lr=SETTINGS.learning_rate)
    for _ in range(SETTINGS.epochs):
        optimiser.zero_grad()
        torch_loss(parameters, inputs, labels)[1].backward()
        optimiser.step()
    for name, array in trained.items():
        np.testing.assert_allclose(array, parameters[name].detach(), atol=1e-7)


def test_a_cold_softmax_stays_finite():
    weights, inputs, labels = problem(dtype=np.float32)
    trained = entropy_net.fit(weights, inputs, labels, NetSettings(temperature=0.03, epochs=200))
    assert all(np.isfinite(array).all() for array in trained.values())


def test_concepts_with_over_half_the_top_attention_are_relevant():
    # L1 norms of 3, 2.7 and 2.6, over a temperature of 0.5: attentions of 1, 0.55 and 0.45.
    weights = {"weight": np.array([[[1, -2, 0.6], [-2, 0.7, 2]]])}
    assert entropy_net.log_attention(weights, 0.5)[0] == pytest.approx([0, -0.6, -0.8])
    assert entropy_net.relevant_concepts(weights, 0.5) == [[1, 0]]
