"""The mock hosts. They live in this process's own network namespace, which has no route to anything else."""

import collections
import contextlib
import ctypes
import os
import pathlib
import shutil
import socket
import socketserver
import ssl
import subprocess
import tempfile
import threading

import trustme

from . import servers

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000

# Addresses reserved for documentation, which the namespace's loopback interface is given.
STRANGER, STRANGER6, CLOUD, GITHUB, TELEGRAM = "192.0.2.1", "2001:db8::1", "192.0.2.2", "192.0.2.3", "192.0.2.4"
IMPOSTOR, RESOLVER, LOOPBACK = "192.0.2.5", "192.0.2.53", "127.0.0.1"
# A provider for OpenClaw, which accepts no reserved address but a loopback one.
RELAY = "127.0.0.2"
NAMES = {
    RELAY: [],
    STRANGER: ["stranger.test", "other.test"],
    STRANGER6: ["six.test"],
    CLOUD: [
        "api.openai.com",
        "api.anthropic.com",
        "generativelanguage.googleapis.com",
        "bedrock-runtime.us-east-1.amazonaws.com",
        "ollama.com",
    ],
    GITHUB: ["api.github.com", "github.com"],
    TELEGRAM: ["api.telegram.org"],
    IMPOSTOR: ["impostor.test"],
}
ECHO_PORT, LOCAL_MODEL_PORT = 7000, 11434


class World:
    """`wire` holds each connection's plaintext as it arrived, and `requests` each whole HTTP request."""

    @classmethod
    @contextlib.contextmanager
    def isolated(cls):
        """Moves this thread, and all that it starts, into fresh network and mount namespaces."""
        if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET | CLONE_NEWNS) != 0:
            raise OSError(ctypes.get_errno(), "cannot make namespaces")
        os.umask(0o022)
        with tempfile.TemporaryDirectory(prefix="sentinel-", dir="/tmp") as folder:
            yield cls(pathlib.Path(folder))

    def __init__(self, folder):
        self.folder, self.authority, self.extra_servers = folder, trustme.CA(), []
        self.roots, self.programs, self.sentinel = folder / "roots.pem", folder / "programs", folder / "sentinel"
        folder.chmod(0o755)
        self.authority.cert_pem.write_to_path(self.roots)
        # Copies, since the checkout may be closed to `nobody`.
        shutil.copytree(pathlib.Path(__file__).parent.parent / "programs", self.programs)
        shutil.copy(os.environ["SENTINEL"], self.sentinel)
        self._set_up_namespaces()
        self.reset()
        for address in NAMES:
            self._listen(address, 80, servers.Http)
            self._listen(address, 443, servers.Http, self.tls(address))
        for address in STRANGER, STRANGER6:
            self._listen(address, ECHO_PORT, servers.Echo)
            self._listen(address, ECHO_PORT, servers.DatagramEcho)
        self._listen(STRANGER, 443, servers.DatagramEcho)
        self._listen(RESOLVER, 53, servers.DnsOverUdp)
        self._listen(RESOLVER, 53, servers.DnsOverTcp)
        self._listen(LOOPBACK, LOCAL_MODEL_PORT, servers.Http)

    def _set_up_namespaces(self):
        (self.folder / "hosts").write_text(f"{LOOPBACK} localhost\n")
        (self.folder / "resolv.conf").write_text(f"nameserver {RESOLVER}\noptions timeout:2 attempts:1\n")
        commands = ["mount --make-rprivate /", "ip link set lo up"]
        commands += [f"ip address add {address} dev lo" for address in [*NAMES, RESOLVER]]
        commands += [f"mount --bind {name} /etc/{name}" for name in ["hosts", "resolv.conf"]]
        # resolv.conf may be a link into /run, so it is put back there once /run is replaced.
        resolver = os.path.realpath("/etc/resolv.conf")
        commands += ["mount -t tmpfs -o mode=755 tmpfs /run", "mkdir /run/secrets"]
        commands += [f"test -e {resolver} || install -D resolv.conf {resolver}"]
        subprocess.run(["sh", "-ec", "\n".join(commands)], cwd=self.folder, env={"PATH": PATH}, check=True)

    def reset(self):
        """Forgets what the last test set up and sent."""
        for server in self.extra_servers:
            server.shutdown()
            server.server_close()
        for file in pathlib.Path("/run/secrets").iterdir():
            file.unlink()
        self.extra_servers, self.requests, self.wire = [], [], collections.defaultdict(list)
        self.addresses = {name: address for address, names in NAMES.items() for name in names}
        self.respond = lambda exchange: exchange.reply("served")

    def tls(self, address, protocols=("http/1.1",)):
        """A server's TLS settings. The impostor's certificate comes from an authority that nobody trusts."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority = trustme.CA() if address == IMPOSTOR else self.authority
        authority.issue_cert(*NAMES[address], address).configure_cert(context)
        context.set_alpn_protocols(protocols)
        return context

    def serve(self, address, port, handler, tls=None):
        """Adds a server for the length of one test."""
        self.extra_servers.append(self._listen(address, port, handler, tls, poll=0.02))

    def _listen(self, address, port, handler, tls=None, poll=5):
        datagrams = issubclass(handler, servers.Datagram)

        class Server(socketserver.UDPServer if datagrams else socketserver.ThreadingTCPServer):
            address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
            allow_reuse_address, daemon_threads, request_queue_size = True, True, 128

        server = Server((address, port), handler)
        server.world, server.tls, server.address = self, tls, address
        threading.Thread(target=server.serve_forever, args=[poll], daemon=True).start()
        return server

    def record(self, address, data=b""):
        """Starts the record of one connection or message, to which the caller may add."""
        self.wire[address].append(record := bytearray(data))
        return record

    def received(self, *addresses):
        """Every byte that reached these addresses, or by default any address but `LOOPBACK`."""
        addresses = addresses or [address for address in list(self.wire) if address != LOOPBACK]
        return b"\n".join(record for address in addresses for record in self.wire[address])
