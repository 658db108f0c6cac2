"""Which hospital's profile a prediction uses."""

import logging
from pathlib import Path

from fedcxr.bundle import Bundle, Profile, profile_path, profiled_sites
from fedcxr.config.prevalence import in_words
from fedcxr.errors import FedcxrError

logger = logging.getLogger(__name__)


def choose_profile(run: Path, bundle: Bundle, site: str | None) -> Profile | None:
    """Never a guess: another hospital's profile would give confident, wrong answers."""
    sites = profiled_sites(run)
    if site is None and len(sites) == 1:
        site = sites[0]
    if site is None and not bundle.needs_profile:
        return None
    if not sites:
        raise FedcxrError(
            f"{run} holds no hospital's profile; between hospitals, each keeps its own. Predict "
            "from that site's `runs/latest`, or make a profile here with `fedcxr adapt`."
        )
    if site is None or site not in sites:
        problem = "Say whose films these are" if site is None else f"{run} has no profile {site!r}"
        raise FedcxrError(
            f"{problem}: --site takes {', '.join(sites)}. "
            "For another hospital, make its profile with `fedcxr adapt`."
        )
    profile = Profile.load(profile_path(run, site))
    if profile.model_digest != bundle.digest():
        raise FedcxrError(
            f"The profile of {site} was fitted to another model. Fit it again with `fedcxr adapt`."
        )
    basis = "stated" if profile.prevalence_is_stated else "counted"
    shares = dict(zip(bundle.task.classes, profile.prevalence.tolist(), strict=True))
    logger.info(
        "Using the profile of %s, for a %s prevalence of %s.", site, basis, in_words(shares)
    )
    if profile.healthy is not None:
        healthy = bundle.task.classes[profile.healthy]
        logger.info("A film is flagged when 1 - p_%s is at least %g.", healthy, profile.threshold)
    return profile
