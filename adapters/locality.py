"""Recognising addresses, such as `localhost`, that name a different machine on each host."""

from contextlib import suppress
from ipaddress import ip_address


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host).is_loopback
    return False


def is_this_host(host: str) -> bool:
    return (
        is_loopback(host) or host in ("0.0.0.0", "::", "host.docker.internal") or host.endswith(".localhost")
    )
