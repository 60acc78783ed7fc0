"""Addresses, written host:port or [ipv6]:port."""

import errno
import ipaddress
import re
import socket
from typing import Annotated

from pydantic import AfterValidator

from gtpd.errors import InputError

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f.]{0,4}:[0-9A-Fa-f:.]{1,44})\]|([A-Za-z0-9_.-]{1,253})):([0-9]{1,5})")
WILDCARDS = ("0.0.0.0", "::")


def split_address(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address.strip())
    if not match or int(match[3]) > 65_535:
        raise ValueError(f"{address[:300]!r} is not an address; write host:port, as in 127.0.0.1:7000")
    return match[1] or match[2], int(match[3])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def dialable(address: str) -> str:
    host, port = split_address(address)
    if host in WILDCARDS or port == 0:
        raise ValueError(f"nobody can dial {address}; give the machine's name or IP address, and a real port")
    return join_address(host, port)


Address = Annotated[str, AfterValidator(dialable)]


def is_loopback(address: str) -> bool:
    host, _ = split_address(address)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Reservation:
    """A port that is ours to listen on.

    Its socket is bound and never listens. That keeps the system from handing the port to anyone else, and
    still lets our server, which also sets SO_REUSEADDR, bind it.
    """

    def __init__(self, address: str, option: str) -> None:
        """`option` is what the user would change to choose another address."""
        try:
            host, port = split_address(address)
            family, *_, target = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            with _bound(family, target) as probe:
                port = probe.getsockname()[1]
            # On the wildcard address, because BSD lets only different addresses share a port.
            self._socket = _bound(family, ("", port)) if target[1] == 0 else None
        except ValueError as error:
            raise InputError(f"{option}: {error}") from None
        except OSError as error:
            taken = error.errno == errno.EADDRINUSE
            cause = "the port is in use; stop what is using it, or" if taken else f"{error.strerror};"
            raise InputError(f"cannot listen on {address}: {cause} choose another with {option}") from None
        self.address = join_address(host, port)

    def __enter__(self) -> str:
        return self.address

    def __exit__(self, *_: object) -> None:
        if self._socket:
            self._socket.close()


def _bound(family: socket.AddressFamily, target: tuple[object, ...]) -> socket.socket:
    holder = socket.socket(family)
    try:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(target)
    except OSError:
        holder.close()
        raise
    return holder
