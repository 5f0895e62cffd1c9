"""On PYTHONPATH, this stops and records any Python process that reaches past loopback."""

import ipaddress
import os
import socket
import sys

_OWN_NAMES = {"", "localhost", socket.gethostname()}


def _is_local(host):
    host = host.decode() if isinstance(host, bytes) else host or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in _OWN_NAMES
    return address.is_loopback or address.is_unspecified


def _watch(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if not _is_local(host):
        _record(f"refused {host}")
        raise OSError(f"{host} is not on this machine")


def _record(line):
    with open(os.environ["WATCH_LOG"], "a") as log:
        log.write(f"{line}\n")


sys.addaudithook(_watch)
_record(f"watching {' '.join(sys.orig_argv)[:200]!r}")
