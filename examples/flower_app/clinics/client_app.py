"""rulemeld's ClientApp answers the strategy. You only say where a node's rows come from."""

from flwr.app import Context
from sklearn.datasets import load_breast_cancer

import rulemeld


def own_rows(context: Context):
    """Put your database query here. This takes the node's share of a public table."""
    index, count = context.node_config["partition-id"], context.node_config["num-partitions"]
    public = load_breast_cancer(as_frame=True)
    frame = public.data.assign(diagnosis=public.target_names[public.target])
    return f"clinic-{index + 1}", frame.iloc[index::count]


app = rulemeld.make_client_app(data=own_rows)
