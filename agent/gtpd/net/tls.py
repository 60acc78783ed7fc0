"""Keys, and the names that a run's certificates carry."""

import re
from dataclasses import dataclass
from typing import Any

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

ORCHESTRATOR_NAME = "orchestrator.gtpd"


def agent_name(index: int) -> str:
    """By index, never by a user's text. Each run has its own authority, so the name need not say which."""
    return f"agent-{index}.gtpd"


def peer_index(context: grpc.aio.ServicerContext[Any, Any]) -> int | None:
    """Which agent is calling, by its verified certificate."""
    names = list(context.peer_identities() or ())
    match = re.fullmatch(rb"agent-(\d+)\.gtpd", names[0]) if len(names) == 1 else None
    return int(match[1]) if match else None


def new_key() -> bytes:
    return ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def load_key(pem: bytes) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(pem, password=None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("not an elliptic-curve key")
    return key


def signing_request(key: bytes) -> bytes:
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    return builder.sign(load_key(key), hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


@dataclass(frozen=True, repr=False)
class Credentials:
    """All in PEM."""

    key: bytes
    certificate: bytes
    authority: bytes

    @property
    def expiry(self) -> float:
        return x509.load_pem_x509_certificate(self.certificate).not_valid_after_utc.timestamp()

    def for_channel(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(self.authority, self.key, self.certificate)
