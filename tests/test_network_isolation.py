"""A local run listens on loopback only, and contacts no other address."""

import ipaddress
import re
import shutil
import subprocess

import pytest

from tests.commands import read_summary, run_launch

SYSTEM_CALLS = "bind,listen,connect,sendto,sendmsg,sendmmsg"
ADDRESS_PATTERN = re.compile(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"')
# The namespace has a second interface and a default route that lead nowhere, so that a program
# looking for the machine's outside address finds one.
NAMESPACE_SCRIPT = """
ip link set lo up && ip link add out type veth peer name void && ip link set void up &&
ip link set out up && ip address add 192.0.2.1/24 dev out && ip route add default dev out &&
exec "$@"
"""


@pytest.fixture
def trace_prefix(tmp_path, monkeypatch):
    monkeypatch.delenv("DASWEEP_DASHBOARD")
    prefix = ["unshare", "-rn", "sh", "-c", NAMESPACE_SCRIPT, "sh", "strace", "-f", "--seccomp-bpf"]
    prefix += ["-yy", "-s", "0", "-e", f"trace={SYSTEM_CALLS}", "-o", str(tmp_path / "trace")]
    has_tools = all(map(shutil.which, ("unshare", "ip", "strace")))
    if not has_tools or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("needs strace, iproute2 and network namespaces")
    return prefix


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def assert_only_loopback(trace):
    lines = trace.read_text().splitlines()
    listening = [line for line in lines if re.search(r"listen\(\d+<TCP", line)]
    assert len(listening) > 3
    for line in listening:
        assert is_loopback(re.search(r"<TCP(?:v6)?:\[\[?([^\]]+)\]?:\d+\]", line)[1]), line
    for line in lines:
        for match in ADDRESS_PATTERN.findall(line):
            # Ray finds free ports by binding one and closing it again, without listening.
            is_port_probe = "bind(" in line and "<TCP" in line
            assert is_port_probe or is_loopback("".join(match)), line


def test_quickstart_beats_source_only_and_uses_only_loopback(trace_prefix, tmp_path):
    run_launch("quickstart", cwd=tmp_path, prefix=trace_prefix)
    assert_only_loopback(tmp_path / "trace")
    accuracy = read_summary(tmp_path / "runs" / "quickstart").target_accuracy
    assert accuracy["delivered"] > accuracy["source_only"] + 0.03


def test_ray_train_workers_use_only_loopback(trace_prefix, tmp_path, monkeypatch):
    monkeypatch.setenv("DASWEEP_DASHBOARD", "0")  # the test above covers it
    overrides = ["resources.workers=2", "methods={vada: {trials: 1}}", "train.steps=10"]
    run_launch("quickstart", *overrides, "ceiling=false", cwd=tmp_path, prefix=trace_prefix)
    assert_only_loopback(tmp_path / "trace")
