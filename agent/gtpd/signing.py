"""Signatures that any member, or anyone with the run's authority, can check and pass on."""

from functools import lru_cache
from typing import Protocol

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gtpd.limits import MAX_NEIGHBOURS
from gtpd.v1.agreement_pb2 import Signature

# The same key signs TLS handshakes, which begin with up to 32 bytes that the peer chose. This is longer.
DOMAIN = "gtpd: a statement that an agent signed, in format 1"
# Statements name large things by their SHA-256.
DIGEST_BYTES = 32
# Of a whole Signature message. Ours take about 550 bytes.
MAX_SIGNATURE_BYTES = 1024
# Room for every member of the largest complete graph, and for a new key of each.
CACHED_CERTIFICATES = 2 * (MAX_NEIGHBOURS + 1)

_ECDSA = ec.ECDSA(hashes.SHA256())
_BAD_CERTIFICATE = (
    ValueError,
    TypeError,
    InvalidSignature,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.ExtensionNotFound,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)


def statement(kind: str, *fields: int | bytes) -> bytes:
    """Each part has its type and its length before it, so different arguments never give the same bytes."""
    parts = []
    for field in (kind.encode(), *fields):
        tag, body = (b"b", field) if isinstance(field, bytes) else (b"i", b"%d" % field)
        parts += [tag, len(body).to_bytes(8, "big"), body]
    return b"".join(parts)


class Verifying(Protocol):
    def verify(self, statement: bytes, signature: Signature) -> bool:
        """Whether agent `signature.agent` signed it. Whether that is a member is for the caller to check."""


class Signing(Verifying, Protocol):
    @property
    def index(self) -> int: ...

    @property
    def certificate(self) -> bytes: ...

    def sign(self, statement: bytes) -> Signature: ...


class Verifier:
    """It does not look at expiry dates, since a model must verify for years."""

    def __init__(self, run: str, authority: bytes) -> None:
        """Raises ValueError unless `authority` is a certificate in PEM."""
        self._context = statement(DOMAIN, run.encode())
        try:
            self._authority = x509.load_pem_x509_certificate(authority)
        except x509.InvalidVersion:
            raise ValueError("not a certificate") from None
        # A refusal raises and so is not cached: rubbish cannot push the members out.
        self._key = lru_cache(CACHED_CERTIFICATES)(self._certified_key)

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of the authority's certificate."""
        return self._authority.fingerprint(hashes.SHA256()).hex()

    def verify(self, statement: bytes, signature: Signature) -> bool:
        if signature.ByteSize() > MAX_SIGNATURE_BYTES:
            return False
        try:
            key = self._key(signature.agent, signature.certificate)
            key.verify(signature.value, self._context + statement, _ECDSA)
        except _BAD_CERTIFICATE:
            return False
        return True

    def _certified_key(self, agent: int, der: bytes) -> ec.EllipticCurvePublicKey:
        certificate = x509.load_der_x509_certificate(der)
        certificate.verify_directly_issued_by(self._authority)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        key = certificate.public_key()
        if list(names) != [x509.DNSName(f"agent-{agent}.gtpd")]:
            raise ValueError("another's certificate")
        if not isinstance(key, ec.EllipticCurvePublicKey) or not isinstance(key.curve, ec.SECP256R1):
            raise ValueError("not a P-256 key")
        return key


class Keyring(Verifier):
    def __init__(self, run: str, index: int, key: bytes, certificate: bytes, authority: bytes) -> None:
        """The last three are in PEM."""
        super().__init__(run, authority)
        self.index = index
        private = serialization.load_pem_private_key(key, password=None)
        if not isinstance(private, ec.EllipticCurvePrivateKey):
            raise ValueError("not an elliptic-curve key")
        self._private = private
        self.certificate = x509.load_pem_x509_certificate(certificate).public_bytes(
            serialization.Encoding.DER
        )

    def sign(self, statement: bytes) -> Signature:
        value = self._private.sign(self._context + statement, _ECDSA)
        return Signature(agent=self.index, certificate=self.certificate, value=value)
