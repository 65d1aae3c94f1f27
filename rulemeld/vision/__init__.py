"""Image files, frozen backbones, the cache of their activations, and predicates on channels.

`cache`, `checks`, `features`, `fingerprints`, `own_models`, `predicates` and `grounding.findings`
do not import torch.
"""
