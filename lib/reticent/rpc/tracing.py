"""Where a connection fails. gRPC says little more than that it did, so this takes its steps one at a time.

The TLS handshake here verifies nothing, since its purpose is to see a certificate that gRPC has refused.
No certificate and no message is sent over it, and nothing that it returns is trusted.
"""

import base64
import http.client
import socket
import ssl
from urllib.parse import unquote, urlsplit

from cryptography import x509

from reticent.errors import UnavailableError


class ProxyError(UnavailableError):
    """The proxy is down, or will not carry the connection."""


class UnreachableError(UnavailableError):
    """Nothing takes a connection at the address."""


class HandshakeError(UnavailableError):
    """Something takes the connection, and does not speak TLS."""


def proxy_name(proxy: str) -> str:
    """Without the user and password, even where a `/` or a `#` in them is not escaped."""
    return proxy.rpartition("@")[2].rpartition("://")[2].rstrip("/")


def shown_certificate(address: str, tls_name: str, proxy: str | None, seconds: float) -> x509.Certificate:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    with _tunnel(proxy, address, seconds) if proxy else _connect(address, seconds) as connection:
        try:
            with context.wrap_socket(connection, server_hostname=tls_name) as tls:
                return x509.load_der_x509_certificate(tls.getpeercert(binary_form=True) or b"")
        except TimeoutError:
            raise HandshakeError(
                f"it takes the connection, and says nothing in {seconds:g} seconds"
            ) from None
        except (OSError, ValueError):
            raise HandshakeError("it takes the connection, and does not speak TLS") from None


def _connect(address: str, seconds: float) -> socket.socket:
    name, _, port = address.rpartition(":")
    try:
        return socket.create_connection((name.strip("[]"), int(port)), seconds)
    except (OSError, UnicodeError) as error:
        raise UnreachableError(_why(error, seconds)) from None


def _why(error: Exception, seconds: float) -> str:
    if isinstance(error, socket.gaierror | UnicodeError):
        return "DNS does not know its name"
    if isinstance(error, TimeoutError):
        return f"nothing answers in {seconds:g} seconds"
    if isinstance(error, ConnectionRefusedError):
        return "the connection is refused"
    return str(getattr(error, "strerror", None) or "the connection fails").lower()


def _tunnel(proxy: str, address: str, seconds: float) -> socket.socket:
    name, parts = proxy_name(proxy), urlsplit(proxy)
    try:
        connection = socket.create_connection((parts.hostname, parts.port or 443), seconds)  # gRPC's default
    except (OSError, UnicodeError) as error:
        raise ProxyError(
            f"the proxy at {name} is out of reach: {_why(error, seconds)}; check its address and port, and "
            "that it is running"
        ) from None
    lines = [f"CONNECT {address} HTTP/1.1", f"Host: {address}"]
    if user := parts.netloc.rpartition("@")[0]:
        lines.append(f"Proxy-Authorization: Basic {base64.b64encode(unquote(user).encode()).decode()}")
    try:
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
        with http.client.HTTPResponse(connection, method="CONNECT") as response:
            response.begin()
    except (OSError, http.client.HTTPException):
        connection.close()
        raise ProxyError(
            f"the proxy at {name} gives no answer to CONNECT {address}; check that it is an HTTP proxy, and "
            "that it can reach that address"
        ) from None
    if response.status // 100 == 2:
        return connection
    connection.close()
    if response.status in (502, 503, 504):
        raise UnreachableError(f"the proxy at {name} cannot connect to it (HTTP {response.status})")
    if response.status == 407:
        raise ProxyError(
            f"the proxy at {name} wants {'another' if user else 'a'} user and password (HTTP 407); write it "
            "as http://USER:PASSWORD@HOST:PORT"
        )
    raise ProxyError(
        f"the proxy at {name} refuses CONNECT (HTTP {response.status}); ask its administrator to allow "
        f"CONNECT to {address}"
    )
