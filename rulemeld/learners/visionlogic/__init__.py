"""VisionLogic across sites: predicates on the channels of a shared, frozen backbone.

With the paper open, read `head` (section 3.1), `seeds` (C.2), `thresholds` (Eq. 2 to 5) and
`rank_score` (Eq. 6 and 7), then `fitting`, which runs them on the sums that `queries` bring.
Hardened predicates and their grounding (3.3) are in `rulemeld.vision`.
"""
