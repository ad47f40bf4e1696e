"""Certificates, and clients that trust them."""

import os
import re
import socket
import ssl
from contextlib import suppress

import psutil
import trustme

from tests.support import GUARD, Client, is_gone

AUTHORITY = trustme.CA()
FILES = ("--certfile", "cert.pem", "--keyfile", "key.pem")


def trusting():
    return ssl.create_default_context(cadata=AUTHORITY.cert_pem.bytes().decode())


TRUSTING = trusting()


def issue(directory, name="localhost", **options):
    leaf = AUTHORITY.issue_cert("127.0.0.1", name, **options)
    leaf.cert_chain_pems[0].write_to_path(directory / "cert.pem")
    leaf.private_key_pem.write_to_path(directory / "key.pem")


def connect(server, context=TRUSTING, name=None, **options):
    sock = socket.create_connection((server.host, server.port), GUARD)
    return Client(
        context.wrap_socket(sock, server_hostname=name or server.host, suppress_ragged_eofs=False, **options)
    )


def name_served(server, *arguments):
    with connect(server, *arguments) as client:
        return client.sock.getpeercert()["subjectAltName"][-1][1]


def titled(server, role):
    """The pids of the living processes whose title names this role."""
    found = []
    for process in psutil.Process(server.pid).children(recursive=True):
        with suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith(f"prefork: {role}") and not is_gone(process.pid):
                found.append(process.pid)
    return sorted(found)


def metrics(server):
    host, port = server.wait_log(r"admin address is http://([\d.]+):(\d+)").groups()
    with Client(socket.create_connection((host, int(port)), GUARD)) as client:
        return {
            name: float(value)
            for name, value in re.findall(r"(?m)^prefork_(\S+) (\S+)$", client.ask("/metrics").text)
        }


class Gate:
    """Holds a request of `sample` in its handler, until it is opened."""

    def __init__(self, directory):
        os.mkfifo(fifo := directory / "gate")
        self._fifo = fifo
        self.path = f"/gate?fifo={fifo}&note=gated"

    def open(self):
        self._fifo.write_bytes(b".")
