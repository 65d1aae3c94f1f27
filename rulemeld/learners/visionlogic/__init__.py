"""VisionLogic across sites: predicates on the channels of a shared, frozen backbone."""
