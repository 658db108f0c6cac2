"""The settings files in the server's kit and in each site's."""

import ipaddress
import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from fedcxr.config.base import LocalPath, Settings
from fedcxr.config.data import DataSource, LabelUse, Split
from fedcxr.config.model import Volume
from fedcxr.config.policy import HospitalPolicy
from fedcxr.config.run import Name

CA_FILE = "ca.crt"
SITE_FILE = "site.yaml"
INVITATION_FILE = "federation.yaml"

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def as_ip(host: str) -> IpAddress | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _host(text: str) -> str:
    if as_ip(text) is None and not re.fullmatch(r"(?a)\w[\w-]{0,62}(\.\w[\w-]{0,62})*", text):
        raise ValueError(f"{text!r} is neither a host name nor an IP address")
    return text.casefold()


def endpoint(text: str) -> Endpoint:
    match = re.fullmatch(r"(?:\[(.+)\]|([^:/]+)):(\d{1,5})", text)
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError(f"write HOST:PORT, as in fl.example.org:8443, not {text!r}")
    return Endpoint(_host(match[1] or match[2]), int(match[3]))


Host = Annotated[str, AfterValidator(_host)]
Address = Annotated[str, AfterValidator(lambda text: str(endpoint(text)))]


class ServerSettings(Settings):
    """server.yaml."""

    address: Address  # what hospitals dial
    listen: Address  # where this machine accepts them
    names: tuple[Host, ...] = ()  # further names and IP addresses in the certificate


class Invitation(Settings):
    """federation.yaml: what the coordinator tells a site. It changes nothing about releases."""

    site: Name
    address: Address
    # As provisioned, so that a site can check its data before any run.
    classes: tuple[Name, ...]
    image_size: int = Field(ge=32, le=2048)
    volume: Volume | None = None
    split: Split
    seed: int


class SiteSettings(DataSource):
    """site.yaml: owned by the hospital. Nothing that the server sends can change it."""

    labels: LabelUse = "train"  # the most that a run may do with them
    threads: int | None = Field(default=None, ge=1)
    proxy_ca: LocalPath | None = None  # of a proxy that inspects TLS
    policy: HospitalPolicy = HospitalPolicy()
