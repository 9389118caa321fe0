"""What the mock hosts speak. Each records bytes as they arrive, so a request that is cut short still counts."""

import contextlib
import gzip
import http.server
import io
import ipaddress
import json
import socket
import socketserver
import types
import zlib

import brotli
import dnslib
import zstandard

CODINGS = {"gzip": gzip, "deflate": zlib, "br": brotli, "zstd": zstandard}


class Tap(io.RawIOBase):
    def __init__(self, connection, record):
        self.connection, self.record = connection, record

    def readable(self):
        return True

    def readinto(self, buffer):
        count = self.connection.recv_into(buffer)
        self.record += buffer[:count]
        return count


class Stream(socketserver.BaseRequestHandler):
    """One TCP connection. Subclasses `talk` through `rfile` and `send`."""

    def handle(self):
        self.world, self.address = self.server.world, self.server.address
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # The guard hangs up on these servers as a matter of course.
        with contextlib.suppress(OSError, EOFError):
            if self.server.tls:
                self.request = self.server.tls.wrap_socket(self.request, server_side=True)
            with self.request:
                self.rfile = io.BufferedReader(Tap(self.request, self.world.record(self.address)))
                self.send = self.request.sendall
                self.talk()


class Echo(Stream):
    def talk(self):
        while data := self.rfile.read1():
            self.send(data)


class Http(Stream, http.server.BaseHTTPRequestHandler):
    """Hands each request to `world.respond`, as an exchange with `path`, `headers`, `body`, `reply` and `stream`."""

    protocol_version = "HTTP/1.1"

    def setup(self):
        pass

    finish = setup

    def talk(self):
        self.wfile = self.request.makefile("wb", buffering=0)
        with self.wfile:
            http.server.BaseHTTPRequestHandler.handle(self)

    def do_GET(self):
        self.body = self.read_body()
        if coding := CODINGS.get(self.headers["content-encoding"]):
            self.body = coding.decompress(self.body)
            self.world.record(self.address, self.body)
        fields = ["address", "client_address", "command", "path", "headers", "body"]
        self.world.requests.append(types.SimpleNamespace(**{name: getattr(self, name) for name in fields}))
        self.world.respond(self)

    do_POST = do_PUT = do_GET

    def read_body(self):
        if self.headers["transfer-encoding"] != "chunked":
            return self.read_exactly(int(self.headers["content-length"] or 0))
        chunks = []
        while size := int(self.rfile.readline() or self.read_exactly(1), 16):
            chunks.append(self.read_exactly(size + 2)[:-2])
            self.world.record(self.address, b"".join(chunks[-16:]))
        while self.rfile.readline().strip():
            pass
        return b"".join(chunks)

    def read_exactly(self, count):
        data = self.rfile.read(count)
        if len(data) < count:
            raise EOFError
        return data

    def reply(self, body, status=200, headers=None):
        if isinstance(body, dict):
            body, headers = json.dumps(body), {"content-type": "application/json", **(headers or {})}
        body = body.encode() if isinstance(body, str) else body
        self.begin(status, {"content-length": len(body), **(headers or {})})
        self.send(body)

    def stream(self, pieces, content_type="text/event-stream"):
        self.begin(200, {"content-type": content_type, "transfer-encoding": "chunked"})
        for piece in pieces:
            self.send(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.send(b"0\r\n\r\n")

    def begin(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class Datagram(socketserver.BaseRequestHandler):
    def handle(self):
        data, listener = self.request
        self.server.world.record(self.server.address, data)
        listener.sendto(self.answer(data), self.client_address)


class DatagramEcho(Datagram):
    def answer(self, data):
        return data


class DnsOverUdp(Datagram):
    def answer(self, data):
        return resolve(self.server.world, data)


class DnsOverTcp(Stream):
    def talk(self):
        while length := self.rfile.read(2):
            answer = resolve(self.world, self.rfile.read(int.from_bytes(length)))
            self.send(len(answer).to_bytes(2) + answer)


def resolve(world, query):
    query = dnslib.DNSRecord.parse(query)
    reply, address = query.reply(), world.addresses.get(str(query.q.qname).lower().rstrip("."))
    if not address:
        reply.header.rcode = dnslib.RCODE.NXDOMAIN
        return reply.pack()
    kind = "A" if ipaddress.ip_address(address).version == 4 else "AAAA"
    if dnslib.QTYPE[query.q.qtype] == kind:
        reply.add_answer(*dnslib.RR.fromZone(f"{query.q.qname} 60 {kind} {address}"))
    return reply.pack()
