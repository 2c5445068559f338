"""Connections to instruments that never hand over a stale, partial or misplaced reply."""

from hwnoise.drivers.links.link import Dialect, Link, Links
from hwnoise.drivers.links.transports import (
    LinkError,
    Port,
    SerialTransport,
    SilenceError,
    SocketTransport,
    Transport,
    VisaTransport,
)

__all__ = [
    "Dialect",
    "Link",
    "LinkError",
    "Links",
    "Port",
    "SerialTransport",
    "SilenceError",
    "SocketTransport",
    "Transport",
    "VisaTransport",
]
