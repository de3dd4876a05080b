import errno
import socket

import psutil
import pytest

from reticent.simulation.ports import free_addresses


def free_endpoint():
    host, port = free_addresses(1)[0].split(":")
    return host, int(port)


def test_nothing_else_is_given_a_port_before_its_service_starts_or_while_it_restarts():
    endpoint = free_endpoint()
    for _ in range(2):
        with socket.socket() as other, pytest.raises(OSError) as taken:
            other.bind(endpoint)
        assert taken.value.errno == errno.EADDRINUSE
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(endpoint)
        with socket.create_server(endpoint) as service, socket.create_connection(endpoint) as caller:
            assert caller.getpeername() == service.getsockname()


def test_separate_calls_give_different_ports_and_old_ones_are_let_go():
    assert len({free_endpoint() for _ in range(256)}) == 256
    before = psutil.Process().num_fds()
    for _ in range(300):
        free_endpoint()
    assert psutil.Process().num_fds() < before + 100
