import os
import signal

# Tests run many processes on few cores, and never reach beyond this machine for data.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["GRPC_VERBOSITY"] = "NONE"
os.environ["GTPD_DATA_MIRROR"] = "file:///nonexistent"
# Some mirrors ask for a timeout of years, which overflows in the hub's HTTP client.
if "HF_HUB_ETAG_TIMEOUT" in os.environ:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"

import pytest

from tests.testbed import Testbed

# A shell starts a background job deaf to Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def testbed(tmp_path):
    """Makes federations of real agent processes, and kills what is left of them afterwards."""
    made = []

    def make(**table):
        made.append(Testbed(tmp_path / f"federation-{len(made)}", table))
        return made[-1]

    yield make
    for bed in made:
        bed.close()
