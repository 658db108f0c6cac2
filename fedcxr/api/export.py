"""A run's model as one ONNX file."""

import os
from pathlib import Path

from fedcxr.errors import FedcxrError
from fedcxr.files import write_atomically


def export(
    run: str | os.PathLike[str], *, site: str | None = None, out: str | Path | None = None
) -> Path:
    """Write the model with its preprocessing and the profile that `predict` would use.

    Returns the file's path: `out`, or else `model.onnx` or `model-SITE.onnx` in the run's folder.
    """
    if out is not None and (Path(out).suffix.lower() != ".onnx" or Path(out).is_dir()):
        raise FedcxrError(f"--out takes a file whose name ends in .onnx, and {out} is not one.")

    from fedcxr.bundle import Bundle, file_name, profiled_sites
    from fedcxr_site.profile_choice import choose_profile

    bundle = Bundle.load(Path(run))
    profile = choose_profile(Path(run), bundle, site)
    if profile and site is None:
        (site,) = profiled_sites(Path(run))

    from fedcxr_site.export import to_onnx

    path = Path(out or Path(run, f"model-{file_name(site)}.onnx" if site else "model.onnx"))
    write_atomically(path, to_onnx(bundle, profile, site))
    return path
