import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gtpd.errors import InputError
from gtpd.net.enrolment import Invitation, read_invitation
from gtpd_orchestrator.authority import Authority

SECRET = "5e" * 32
GOOD = Invitation(
    run="r",
    agent=1,
    orchestrator="[::1]:7400",
    secret=SECRET,
    authority=Authority.create("r").certificate.decode(),
)
TEXT = GOOD.to_toml()


def read(tmp_path, content):
    (tmp_path / "invite.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_invitation(tmp_path / "invite.toml")


@pytest.mark.parametrize("text", [TEXT, "\ufeff" + TEXT.replace("\n", "\r\n"), f"\n\n{TEXT}\n\n"])
def test_an_invitation_survives_being_mailed(tmp_path, text):
    assert read(tmp_path, text) == GOOD


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TEXT[:-100], "not valid TOML"),
        (TEXT.replace(SECRET, SECRET[:-1]), "secret"),
        (TEXT.replace("MII", "MI", 1), "not a whole certificate"),
        (TEXT.replace("[::1]:7400", "unix:/run/x.sock"), "not an address"),
        ("rounds = 3", "not an invitation"),
        ("#" * (1 << 21), "limit"),
    ],
    ids=range(6),
)
def test_a_bad_invitation_names_the_cause_and_the_fix_but_not_the_secret(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"invite.toml: .*{cause}.*use an unchanged copy") as error:
        read(tmp_path, text)
    assert SECRET[:20] not in str(error.value)


@settings(
    derandomize=True, max_examples=300, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    st.integers(0, len(TEXT)), st.integers(0, 30), st.binary(max_size=8) | st.text(max_size=8).map(str.encode)
)
def test_any_damage_gives_an_invitation_or_an_input_error(tmp_path, position, removed, inserted):
    content = TEXT.encode()
    try:
        outcome = repr(read(tmp_path, content[:position] + inserted + content[position + removed :]))
    except InputError as error:
        outcome = str(error)
    assert SECRET[:20] not in outcome
