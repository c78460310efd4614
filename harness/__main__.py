"""A persistent private server for trying things out. Its data stays from one command to the next."""

import argparse
import shutil

from harness.cluster import Cluster
from harness.installation import Installation, checkout_directory

SETTINGS = {"shared_buffers": "1GB", "max_wal_size": "2GB", "max_prepared_transactions": 10}
COMMANDS = {
    "psql": "build, start the server, run psql with the arguments, stop the server",
    "start": "build, (re)start the server, and print the variables that lead to it",
    "stop": "stop the server",
    "reset": "delete the server's data",
    "pg-config": "build, and print the path of the private installation's pg_config",
    "clean": "delete every cluster and private installation of this checkout",
}


def clean(installation: Installation) -> None:
    for directory in checkout_directory().glob("cluster-*"):
        Cluster(installation, directory).destroy()
    shutil.rmtree(checkout_directory())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m harness", description=__doc__)
    parser.add_argument("command", choices=COMMANDS, help="; ".join(map(": ".join, COMMANDS.items())))
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()

    builds = options.command in ("psql", "start", "pg-config")
    installation = Installation.build("dev") if builds else Installation.stage("dev")
    cluster = Cluster.persistent(installation, "dev")
    match options.command:
        case "psql":
            cluster.launch(SETTINGS)
            status = cluster.open_psql(*options.arguments)
            cluster.stop()
            return status
        case "start":
            cluster.launch(SETTINGS)
            print(
                f"export PATH={installation.bin}:$PATH PGHOST={cluster.directory} PGPORT=5432 PGUSER=postgres"
            )
        case "stop":
            cluster.stop()
        case "reset":
            cluster.destroy()
        case "pg-config":
            print(installation.bin / "pg_config")
        case "clean":
            clean(installation)
    return 0


raise SystemExit(main())
