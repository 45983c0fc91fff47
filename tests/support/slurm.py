"""A private SLURM cluster on loopback, made of the real daemons.

The tests share one. conftest.py sends all files that use it to one worker, so a test that pauses
the controller or fills the nodes disturbs no other.
"""

import getpass
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from nightbench.runtime.processes import supervised
from tests.support.services import free_port, is_listening, require_program, wait_for
from tests.support.slurm_accounting import accounting_config, start_accounting

NODES = ["n1", "n2", "n3"]
SPARE_NODES = ["spare1", "spare2"]
"""These are in no partition, so only a test that makes one for them can keep them busy."""
ACCOUNT = "lab"
MAX_ARRAY_SIZE = 5
NO_ACCOUNTING = "AccountingStorageType=accounting_storage/none"
_SHARED = pytest.StashKey()
_CONFIG = """\
ClusterName=nightbench
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
CredType=cred/munge
AuthInfo=socket={folder}/munge.sock,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=256
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=2
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
PartitionName=main Nodes={nodes} Default=YES State=UP MaxTime=60
"""


@dataclass(frozen=True)
class Cluster:
    config: Path
    controller: subprocess.Popen

    def run(self, *command):
        """The standard output of one of SLURM's commands."""
        environment = {**os.environ, "SLURM_CONF": str(self.config)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def manage(self, *words):
        """Change an account, a user or a QOS."""
        self.run("sacctmgr", "--immediate", *words)

    def live_jobs(self):
        return self.run("squeue", "--noheader", "--array", "--format=%i").split()

    def remembered_arrays(self):
        return set(self.run("squeue", "--noheader", "--states=all", "--format=%F").split())

    def submissions(self):
        """The id of every job and array that the controller ever took."""
        log = self.config.with_name("slurmctld.log").read_text()
        return re.findall(r"submit_batch_job: JobId=(\d+)", log)

    def client_config(self, line):
        """A SLURM_CONF under which commands reach this cluster, with one more line."""
        config = self.config.with_name(f"client-{secrets.token_hex(4)}.conf")
        config.write_text(f"{self.config.read_text()}{line}\n")
        return str(config)

    @contextmanager
    def paused(self):
        self.controller.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.controller.send_signal(signal.SIGCONT)


@contextmanager
def private_cluster(**more_config):
    """Start a cluster, and point ``SLURM_CONF`` at it for this process and its children."""
    with _running(more_config) as cluster, _in_use(cluster):
        yield cluster


@pytest.fixture(scope="module")
def slurm_cluster(pytestconfig):
    # A session's fixture would start once for each module that imports it.
    if _SHARED not in pytestconfig.stash:
        stack = ExitStack()
        pytestconfig.add_cleanup(stack.close)
        shared = _running({"MaxArraySize": MAX_ARRAY_SIZE, "MinJobAge": 10}, accounting=True)
        pytestconfig.stash[_SHARED] = stack.enter_context(shared)
    with _in_use(pytestconfig.stash[_SHARED]) as cluster:
        yield cluster


@pytest.fixture
def short_timeout(slurm_cluster, monkeypatch):
    """Commands give up on a paused controller after 2 s, not 10."""
    monkeypatch.setenv("SLURM_CONF", slurm_cluster.client_config("MessageTimeout=2"))


class Scenarios(dict):
    """Tests that mostly wait, and so run all at once. Each takes the cluster and a folder."""

    def add(self, function):
        self[function.__name__] = function
        return function

    @contextmanager
    def running(self, request, cluster, tmp_path_factory):
        """The future of each scenario that was selected, by its name."""
        items = (item for item in request.session.items if item.module is request.module)
        names = [item.callspec.params["name"] for item in items if "outcomes" in item.fixturenames]
        with ThreadPoolExecutor(len(names)) as pool:
            yield {
                name: pool.submit(self[name], cluster, tmp_path_factory.mktemp("scenario"))
                for name in names
            }


@contextmanager
def login_node(cluster, folder):
    """A private sshd on loopback. Yields the options that let ssh log in there."""
    sshd, port = require_program("sshd"), free_port()
    folder.mkdir()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-ted25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    options = [
        f"ListenAddress=127.0.0.1:{port}",
        f"HostKey={folder}/host",
        f"AuthorizedKeysFile={folder}/user.pub",
        f"AllowUsers={getpass.getuser()}",
        f"SetEnv=SLURM_CONF={cluster.config} SBATCH_PARTITION=absent",
        "PidFile=none",
        "StrictModes=no",
        "PasswordAuthentication=no",
    ]
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # A service manager would have made it.
    with supervised(
        [sshd, "-D", "-E", folder / "log", "-f", os.devnull, *(f"-o{option}" for option in options)]
    ):
        wait_for(lambda: is_listening(port), "sshd")
        yield [
            *("-F", os.devnull, "-p", str(port), "-i", str(folder / "user")),
            *("-oIdentitiesOnly=yes", f"-oUserKnownHostsFile={folder}/known"),
        ]


def ended_tasks(array):
    wait_for(lambda: all(status.ended for status in array.poll().values()), "the tasks")
    return {number: status.state for number, status in array.poll().items()}


@contextmanager
def _in_use(cluster):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(cluster.config))
        try:
            yield cluster
        finally:
            cluster.run("scancel", f"--user={getpass.getuser()}")
            wait_for(lambda: not cluster.live_jobs(), "the jobs to end")


@contextmanager
def _running(more_config, accounting=False):
    require_program("sbatch")
    with ExitStack() as stack:
        # A socket's path must be short, so pytest's folders will not do.
        folder = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        folder.chmod(0o755)
        port, accounting_port = free_port(), free_port()
        if accounting:
            more_config = accounting_config(folder, accounting_port) | more_config
        config = _write_config(folder, port, more_config)
        output = stack.enter_context((folder / "daemons.log").open("wb"))
        environment = {**os.environ, "SLURM_CONF": str(config)}
        options = {"stdout": output, "stderr": output, "env": environment, "cwd": folder}

        def start(program, *arguments):
            return stack.enter_context(
                supervised([require_program(program), *arguments], **options)
            )

        start("munged", "--foreground", *_munge_files(folder))
        wait_for((folder / "munge.sock").exists, "munged")
        if accounting:
            start_accounting(start, folder, accounting_port)
        cluster = Cluster(config, start("slurmctld", "-D"))
        wait_for(lambda: is_listening(port), "slurmctld")
        for node in NODES + SPARE_NODES:
            start("slurmd", "-D", "-N", node)
        idle = ["idle"] * len(NODES)
        wait_for(lambda: cluster.run("sinfo", "-hN", "-o%t").split() == idle, "the nodes")
        if accounting:
            cluster.manage("add", "account", ACCOUNT)
            cluster.manage("add", "user", getpass.getuser(), f"account={ACCOUNT}")
        yield cluster


def _write_config(folder, port, more_config):
    host = socket.gethostname().partition(".")[0]
    # The daemons listen on whatever the host's name resolves to.
    if not socket.gethostbyname(host).startswith("127."):
        pytest.skip(f"needs {host} to resolve to a loopback address: add it to /etc/hosts")
    (folder / "state").mkdir()
    lines = [
        _CONFIG.format(folder=folder, port=port, user=getpass.getuser(), nodes=",".join(NODES))
    ]
    lines += [f"{key}={value}" for key, value in more_config.items()]
    for node in NODES + SPARE_NODES:
        (folder / f"spool-{node}").mkdir()
        address = f"NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()}"
        lines.append(f"NodeName={node} {address} CPUs=4 RealMemory=4096")
    config = folder / "slurm.conf"
    config.write_text("\n".join(lines) + "\n")
    return config


def _munge_files(folder):
    key = folder / "munge.key"
    key.touch(mode=0o600)
    key.write_bytes(secrets.token_bytes(128))
    names = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    return [f"--{flag}={folder}/munge.{suffix}" for flag, suffix in names.items()]
