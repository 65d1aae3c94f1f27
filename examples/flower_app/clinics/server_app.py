"""rulemeld's strategies are Flower strategies: make one, and start it on the Grid."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

import rulemeld

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    settings = rulemeld.load_settings(
        label="diagnosis", sites=config["sites"], max_literals=config["max-literals"]
    )
    strategy = rulemeld.Meld(settings, rulemeld.EntropyLearner(settings))
    result = strategy.start(grid, num_rounds=2)

    # `result.arrays` holds the net's weights, as with any strategy, and `record` the rules.
    run = rulemeld.Run(result.record)
    run.save(str(config["out"]), overwrite=True)
    print(run)
