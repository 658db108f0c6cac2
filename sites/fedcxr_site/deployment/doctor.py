"""A site's pre-flight check. It sends nothing about patients."""

import shlex
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from fedcxr.deployment.health import MAX_CLOCK_LEAD, VERSION, Greeting
from fedcxr.errors import FedcxrError
from fedcxr.machine import cores
from fedcxr_site.data.report import DataReport
from fedcxr_site.deployment.contact import Contact, Hurdle, Unreachable
from fedcxr_site.deployment.kit import SiteKit

_MIN_FREE_BYTES = 2**30
_HURDLES: tuple[Hurdle, ...] = ("name lookup", "proxy", "port", "TLS", "key", "clock")


@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool | None  # None if an earlier failure kept it from being tried
    detail: str


def examine(kit: SiteKit, read_data: Callable[[], DataReport]) -> Iterator[Finding]:
    yield from _connection(kit)
    yield _device(kit)
    free = shutil.disk_usage(kit.path).free
    advice = " Free at least 1 GiB." * (free < _MIN_FREE_BYTES)
    yield Finding("disk", not advice, f"{free / 2**30:.1f} GiB free.{advice}")
    try:
        kit.require_data()
        yield _data(kit, read_data())
    except FedcxrError as error:
        yield Finding("data", False, str(error))


def _data(kit: SiteKit, report: DataReport) -> Finding:
    patients, minimum = report.patients["train"], kit.settings.policy.min_patients
    if report.faults and not kit.settings.skip_faults:
        command = shlex.join(["fedcxr", "check", str(kit.settings.data), "--kit", str(kit.path)])
        return Finding("data", False, f"{len(report.faults):,} faults. `{command}` lists them.")
    advice = f" `policy.min_patients` needs {minimum}; add patients." * (patients < minimum)
    return Finding("data", not advice, f"{patients:,} training patients.{advice}")


def _device(kit: SiteKit) -> Finding:
    import torch

    from fedcxr_site.runner import best_device

    device = best_device()
    try:
        torch.nn.Conv2d(1, 1, 3, device=device)(torch.ones(1, 1, 8, 8, device=device)).sum().item()
    except RuntimeError as error:
        advice = "Install the torch build that fits the driver, or set CUDA_VISIBLE_DEVICES=''."
        return Finding("device", False, f"{str(error).splitlines()[0]} {advice}")
    if device.type == "cuda":
        return Finding("device", True, f"{torch.cuda.get_device_name(device)}.")
    return Finding("device", True, f"No GPU; {kit.settings.threads or cores()} CPU threads.")


def _connection(kit: SiteKit) -> Iterator[Finding]:
    try:
        contact = Contact(kit)
    except FedcxrError as error:
        yield Finding("kit", False, str(error))
        return
    proxy = contact.proxy
    passed = {
        "name lookup": f"{proxy.host if proxy else contact.server.host} is known.",
        "proxy": f"Through {proxy.netloc.decode()}." if proxy else "None applies.",
        "port": f"{contact.server} answers.",
        "TLS": "The server's certificate is trusted.",
        "key": f"Accepted as {kit.invitation.site}.",
    }
    try:
        greeting = contact.greet(None)
    except Unreachable as failure:
        position = _HURDLES.index(failure.hurdle)
        yield from (Finding(check, True, passed[check]) for check in _HURDLES[:position])
        yield Finding(failure.hurdle, False, str(failure))
        untried = (*_HURDLES[position + 1 :], "version")
        yield from (Finding(check, None, "Not tried.") for check in untried)
        return
    yield from (Finding(check, True, detail) for check, detail in passed.items())
    yield from _agreement(greeting)


def _agreement(greeting: Greeting) -> Iterator[Finding]:
    apart = abs(time.time() - greeting.time)
    advice = " Turn on time synchronisation (NTP)." * (apart > MAX_CLOCK_LEAD)
    yield Finding("clock", not advice, f"{apart:.1f} s from the server's.{advice}")
    advice = f" Install {greeting.version}, as the server has." * (greeting.version != VERSION)
    yield Finding("version", not advice, f"fedcxr {VERSION}.{advice}")
