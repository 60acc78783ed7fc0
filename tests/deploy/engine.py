"""A Docker engine of the test's own. It has no network but its own, so it pulls nothing."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.deploy.programs import ROOT, output, running
from tests.testbed import until

BASE = "localhost/gtpd-base:test"
# Kept between runs, as it takes minutes to make.
BASE_ARCHIVE = ROOT / ".tools" / "debian-with-python.tar"
# With a /run of its own, it shares no socket with an engine that the machine may have.
ALONE = 'ip link set lo up && mount -t tmpfs tmpfs /run && exec "$@"'


class Engine:
    def __init__(self, folder, pid):
        self.pid = pid
        plugins = folder / "client" / "cli-plugins"
        plugins.mkdir(parents=True)
        (plugins / "docker-compose").symlink_to(shutil.which("docker-compose"))
        self._environment = os.environ | {
            "DOCKER_HOST": f"unix://{folder}/socket",
            "DOCKER_CONFIG": str(plugins.parent),
            # BuildKit's cgroups would lie outside ours, and so outside our limits.
            "DOCKER_BUILDKIT": "0",
            "GTPD_BASE_IMAGE": BASE,
        }

    def __call__(self, *arguments, **options):
        return output("docker", *arguments, env=self._environment, timeout=1500, **options)

    def answers(self):
        return subprocess.run(["docker", "info"], env=self._environment, capture_output=True).returncode == 0


@contextmanager
def engine():
    with tempfile.TemporaryDirectory(prefix="gtpd-engine-") as name:
        folder = Path(name)
        _make_base(folder)
        (folder / "daemon.json").write_text(f'{{"deprecated-key-path": "{folder}/key.json"}}')
        daemon = [
            *("unshare", "--net", "--mount", "sh", "-c", ALONE, "-", "dockerd"),
            *(f"--{key}={folder / key}" for key in ("data-root", "exec-root", "pidfile")),
            f"--config-file={folder}/daemon.json",
            f"--host=unix://{folder}/socket",
            f"--cgroup-parent={folder.name}",
            "--dns=127.0.0.1",
        ]
        try:
            with running(daemon, folder / "log", env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}) as process:
                docker = Engine(folder, process.pid)
                until(lambda: docker.answers() or process.poll() is not None, "the engine's start")
                assert process.poll() is None, (folder / "log").read_text()
                docker("import", BASE_ARCHIVE, BASE)
                try:
                    yield docker
                finally:
                    for container in docker("ps", "--all", "--quiet").split():
                        docker("rm", "--force", container)
        finally:
            for group in Path("/sys/fs/cgroup").rglob(folder.name):
                with suppress(OSError):
                    group.rmdir()


def _make_base(folder):
    if BASE_ARCHIVE.exists():
        return
    root, listing = folder / "root", ("indextargets", "--format", "$(REPO_URI)", "Release: bookworm")
    mirror = output("apt-get", *listing).split()[0]
    output(
        "debootstrap", "--variant=minbase", "--include=python3-venv", "bookworm", root, mirror, timeout=1500
    )
    # Debian's own Python is too old, and is there only for the libraries that this one links to.
    shutil.copytree(sys.base_prefix, root / "usr/local", symlinks=True, dirs_exist_ok=True)
    output("chroot", root, "ldconfig")
    unwanted = ("./var/cache/apt", "./var/lib/apt/lists", "./etc/apt/sources.list")
    output("tar", "-C", root, *(f"--exclude={path}" for path in unwanted), "-cf", folder / "base.tar", ".")
    shutil.move(folder / "base.tar", BASE_ARCHIVE)
