"""Who an agent is: its key, and what enrolment gave it. Readable by its owner alone."""

from dataclasses import dataclass

from pydantic import BaseModel

from gtpd.config import load_document, save_document
from gtpd.errors import InputError
from gtpd.files import write_atomically
from gtpd.net.tls import Credentials, load_key, new_key
from gtpd.plan import Plan
from gtpd.roster import CoinKeys, derive_key
from gtpd.state.folder import StateFolder


class Enrolment(BaseModel):
    certificate: str
    authority: str
    edge_keys: dict[int, str]  # hex
    # Neighbours were told to find it here, so a restart listens here again. None if it only dials.
    listen: str | None


@dataclass(frozen=True, repr=False)
class Identity:
    plan: Plan
    credentials: Credentials
    coin_keys: CoinKeys
    listen: str | None


def own_key(folder: StateFolder) -> bytes:
    """Made once and stored before it is used, so that an interrupted enrolment can be repeated."""
    path = folder.identity / "key.pem"
    if not path.exists() and not is_enrolled(folder):
        write_atomically(path, new_key(), private=True)
    try:
        key = path.read_bytes()
        load_key(key)
    except OSError, ValueError:
        raise InputError(
            f"{path} is unreadable or damaged; restore it, or use a new folder and a reissued invitation"
        ) from None
    return key


def is_enrolled(folder: StateFolder) -> bool:
    return (folder.identity / "enrolment.json").exists()


def save_enrolment(folder: StateFolder, plan: Plan, enrolment: Enrolment) -> None:
    save_document(folder.plan, plan)
    # Last, because its presence says that enrolment is complete.
    save_document(folder.identity / "enrolment.json", enrolment, private=True)


def save_listen(folder: StateFolder, listen: str | None) -> None:
    path = folder.identity / "enrolment.json"
    save_document(path, load_document(path, Enrolment).model_copy(update={"listen": listen}), private=True)


def load_identity(folder: StateFolder) -> Identity:
    plan = load_document(folder.plan, Plan)
    enrolment = load_document(folder.identity / "enrolment.json", Enrolment)
    key = own_key(folder)
    edge_keys = {neighbour: bytes.fromhex(text) for neighbour, text in enrolment.edge_keys.items()}
    return Identity(
        plan,
        Credentials(key, enrolment.certificate.encode(), enrolment.authority.encode()),
        CoinKeys(edge_keys, secret=derive_key(key, "private coins")),
        enrolment.listen,
    )
