import fcntl
import socket
import struct
import sys

import pytest

from support import need

SIOCGIFFLAGS, IFF_UP = 0x8913, 1


def interfaces_that_are_up():
    with socket.socket() as any_socket:
        for _, name in socket.if_nameindex():
            answer = fcntl.ioctl(any_socket, SIOCGIFFLAGS, struct.pack("16s24x", name.encode()))
            if struct.unpack_from("16xH", answer)[0] & IFF_UP:
                yield name


@pytest.fixture(autouse=True)
def _only_loopback():
    """Official clients default to hosted services, so they never run where they could reach one."""
    need(sys.platform == "linux" and list(interfaces_that_are_up()) == ["lo"], "the isolation of `make test-official`")
