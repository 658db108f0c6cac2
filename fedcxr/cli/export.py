"""`fedcxr export`: a run's model as one ONNX file."""

import argparse
from pathlib import Path


def add_parser(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "export",
        help="write a run's model as ONNX, to run without torch",
        description="Write one ONNX file that takes a grey film of any size and gives the "
        "probabilities that `fedcxr predict` gives.",
    )
    add = parser.add_argument
    add("folder", type=Path, metavar="RUN", help="a finished run")
    add("--site", metavar="NAME", help="the hospital whose profile goes into the file")
    add("--out", type=Path, metavar="FILE.onnx", help="default: RUN/model[-NAME].onnx")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from fedcxr.api.export import export

    print(f"Wrote {export(options.folder, site=options.site, out=options.out)}")
