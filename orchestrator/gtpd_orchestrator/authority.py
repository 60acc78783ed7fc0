"""A run's certificate authority."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from gtpd.net.tls import load_key, new_key

# For sites whose clocks are behind.
BACKDATING = timedelta(days=1)
# It must outlast every certificate that it signs, reissued ones too.
AUTHORITY_DAYS = 365 * 120


class Authority:
    def __init__(self, key: bytes, certificate: bytes) -> None:
        self.key = key
        self.certificate = certificate

    @classmethod
    def create(cls, run_id: str) -> Authority:
        key, name = new_key(), _name(f"gtpd run {run_id}")
        signer = load_key(key)
        builder = _builder(name, name, signer.public_key(), AUTHORITY_DAYS).add_extension(
            x509.BasicConstraints(ca=True, path_length=0), critical=True
        )
        return cls(key, _signed(builder, signer))

    def issue(self, name: str, public_key: ec.EllipticCurvePublicKey, days: float) -> bytes:
        """A certificate for both ends of a stream: every agent dials and is dialled."""
        issuer = x509.load_pem_x509_certificate(self.certificate).subject
        uses = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        builder = (
            _builder(_name(name), issuer, public_key, days)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
            .add_extension(uses, critical=False)
        )
        return _signed(builder, load_key(self.key))


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _builder(
    subject: x509.Name, issuer: x509.Name, public_key: ec.EllipticCurvePublicKey, days: float
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(public_key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - BACKDATING)
        .not_valid_after(now + timedelta(days=days))
    )


def _signed(builder: x509.CertificateBuilder, signer: ec.EllipticCurvePrivateKey) -> bytes:
    return builder.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
