"""The Flower ServerApp, the same in a simulation and between hospitals."""

import fedcxr.offline  # noqa: F401

# isort: split
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedcxr_server.federation import Federation, Observer
from fedcxr_server.roster import Roster
from fedcxr_server.run_folder import RunFolder


def server_app(folder: RunFolder, observe: Observer, roster: Roster | None = None) -> ServerApp:
    app = ServerApp()

    @app.main()
    def run(grid: Grid, context: Context) -> None:
        Federation(grid, folder, observe, roster).run()

    return app
