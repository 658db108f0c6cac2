"""`fedcxr provision`: the kits for a server and its hospitals."""

import argparse
from pathlib import Path
from typing import Any

from fedcxr.cli.reading import pair


def add_parser(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "provision",
        help="make the kits for a server and its hospitals",
        description="Make KITS/server and KITS/sites/NAME. Run it again to add the config's new "
        "sites, revoke one or renew the certificate; existing keys are kept.",
    )
    add = parser.add_argument
    add("config", type=Path, metavar="CONFIG", help="a YAML file; its sites need no data")
    add("--address", metavar="HOST:PORT", help="what hospitals dial")
    add("--out", type=Path, required=True, metavar="KITS")
    add("--listen", metavar="HOST:PORT", help="where the server listens (default: that port)")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("--name", metavar="HOST", help="another name or IP to certify; repeatable", **repeated)
    add("--public-key", type=pair, metavar="SITE=FILE", help="a site's own site.pub", **repeated)
    add("--revoke", metavar="SITE", help="refuse this site's key from now on", **repeated)
    add("--renew", action="store_true", help="make the server a new certificate")
    add("--days", type=int, default=365, help="a new certificate's life (default: %(default)s)")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from fedcxr.api.provision import provision

    changes = provision(
        options.config,
        out=options.out,
        address=options.address,
        listen=options.listen,
        names=options.name,
        public_keys=dict(options.public_key),
        revoke=options.revoke,
        renew=options.renew,
        days=options.days,
    )
    print(*changes, sep="\n", end="\n" * bool(changes))
    print(
        f"The server's kit is {options.out / 'server'}. Send each hospital its own folder from "
        f"{options.out / 'sites'}, by a private route."
    )
