"""The entropy net as others run it: on torch, with `torch-explain`'s layer and rule extraction."""

import copy
from collections.abc import Sequence

import torch
from torch_explain.logic.metrics import test_explanation as score_formula
from torch_explain.logic.nn.entropy import explain_class
from torch_explain.nn import EntropyLinear
from torch_explain.nn.functional import entropy_logic_loss

from rulemeld.settings.run import LrXflSettings, NetSettings

SiteRows = tuple[torch.Tensor, torch.Tensor]


class FoldedEntropyLinear(EntropyLinear):
    """The same layer at its best in eager torch: it scales the weights, and multiplies once."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        self.alpha = torch.softmax(self.weight.abs().sum(1) / self.temperature, dim=1)
        scaled = self.weight * (self.alpha / self.alpha.amax(1, keepdim=True))[:, None]
        hidden = torch.nn.functional.linear(inputs, scaled.flatten(0, 1), self.bias.flatten())
        return hidden.unflatten(1, self.weight.shape[:2])


def new_net(
    classes: int, concepts: int, settings: NetSettings, layer: type = EntropyLinear
) -> torch.nn.Module:
    torch.manual_seed(0)
    first = layer(concepts, settings.hidden, classes, settings.temperature)
    return torch.nn.Sequential(first, torch.nn.LeakyReLU(), torch.nn.Linear(settings.hidden, 1))


def train(net: torch.nn.Module, site: SiteRows, settings: NetSettings) -> None:
    inputs, labels = site
    optimiser = torch.optim.AdamW(net.parameters(), settings.learning_rate)
    for _ in range(settings.epochs):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(net(inputs).squeeze(-1), labels)
        (loss + settings.entropy_weight * entropy_logic_loss(net)).backward()
        optimiser.step()


def explain(net: torch.nn.Module, site: SiteRows, sample_rules: int) -> list[str]:
    """One rule for each class, from its best sample rules.

    The library's greedy join would be closer to ours, but SymPy takes minutes over a single one.
    """
    inputs, labels = site
    every, targets = torch.arange(len(labels)), torch.nn.functional.one_hot(labels)
    # torch-explain calls a logit above 0 a prediction. The shared bias, which a softmax
    # ignores, is set so that this agrees with the larger logit as far as it can.
    net[2].bias.data -= net(inputs).mean().detach()
    return [
        explain_class(net, inputs, targets, every, every, label, topk_explanations=sample_rules)[0]
        for label in range(targets.shape[1])
    ]


def select(formulas: set[str], label: int, rows: SiteRows, settings: LrXflSettings) -> set[str]:
    """The server's beam search. It joins by OR, which costs SymPy less than AND."""
    inputs, targets = rows[0], torch.nn.functional.one_hot(rows[1])
    every = torch.arange(len(inputs))

    def score(subset: tuple[str, ...]) -> float:
        joined = " | ".join(f"({formula})" for formula in subset)
        return score_formula(joined, inputs, targets, label, every)[0]

    kept, best = [()], (0.0, ())
    for _ in range(min(settings.beam_depth, len(formulas))):
        grown = {tuple(sorted((*old, new))) for old in kept for new in formulas - set(old)}
        ranked = sorted(((score(subset), subset) for subset in grown), reverse=True)
        kept = [subset for _, subset in ranked[: settings.beam_width]]
        best = max(best, ranked[0], key=lambda found: found[0])
    return set(best[1])


def lr_xfl_round(
    net: torch.nn.Module,
    sites: Sequence[SiteRows],
    validation: SiteRows,
    net_settings: NetSettings,
    settings: LrXflSettings,
) -> None:
    start, trained, proposed = copy.deepcopy(net.state_dict()), [], []
    for site in sites:
        net.load_state_dict(start)
        train(net, site, net_settings)
        trained.append(copy.deepcopy(net.state_dict()))
        proposed.append(explain(net, site, settings.sample_rules))
    credits = torch.zeros(len(sites))
    for label, formulas in enumerate(zip(*proposed, strict=True)):
        chosen = select(set(formulas) - {""}, label, validation, settings)
        credits += torch.tensor([formula in chosen for formula in formulas])
    shares = (credits / credits.sum()).tolist()
    net.load_state_dict(
        {key: sum(s * own[key] for s, own in zip(shares, trained, strict=True)) for key in start}
    )
