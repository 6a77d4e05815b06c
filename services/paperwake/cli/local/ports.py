"""Find free TCP ports on the loopback interface."""

import random
import socket
from collections.abc import Container

LOOPBACK_HOST = "127.0.0.1"
# Below the ephemeral range, so no outgoing connection takes a port while its service restarts.
LOCAL_PORT_RANGE = 20_000, 32_000


def is_port_free(port: int, host: str = LOOPBACK_HOST) -> bool:
    try:
        socket.create_server((host, port)).close()
    except OSError:
        return False
    return True


def find_free_port(excluded_ports: Container[int] = (), preferred: int | None = None) -> int:
    port = preferred or random.randrange(*LOCAL_PORT_RANGE)
    while port in excluded_ports or not is_port_free(port):
        port = random.randrange(*LOCAL_PORT_RANGE)
    return port
