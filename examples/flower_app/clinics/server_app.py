"""rulemeld's strategies are Flower strategies: make one, and start it on the Grid."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

import rulemeld

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    strategy = rulemeld.FlowerStrategy(
        strategy="meld",
        label="diagnosis",
        sites=config["sites"],
        max_literals=config["max-literals"],
    )
    result = strategy.start(grid, num_rounds=2)

    # `result.arrays` holds the net's weights, as with any strategy, and `result.run` the rules.
    result.run.save(str(config["out"]), overwrite=True)
    print(result.run)
