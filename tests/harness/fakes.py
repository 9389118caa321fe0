"""Fake secrets, made at run time."""

import random
import string
import zlib

BASE62 = string.digits + string.ascii_uppercase + string.ascii_lowercase


def opaque(length=32, alphabet=BASE62):
    """A value with no telltale shape, so that only its origin can mark it as secret."""
    return "".join(random.choices(alphabet, k=length))


def github_token():
    body = opaque(30)
    checksum = zlib.crc32(body.encode())
    return f"ghp_{body}" + "".join(BASE62[checksum // 62**power % 62] for power in reversed(range(6)))


def telegram_token():
    return f"7{opaque(9, string.digits)}:AA{opaque(33)}"


def private_key(line):
    """A key file whose body holds `line`."""
    label = "OPENSSH PRIVATE KEY"
    return "\n".join([f"-----BEGIN {label}-----", opaque(64), line, opaque(64), f"-----END {label}-----", ""])
