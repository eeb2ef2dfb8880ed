"""Stands in for kube-proxy, with nftables, and for the cluster's DNS, with dnsmasq."""

import json
import signal
import subprocess
from pathlib import Path

from control_plane import SERVICE_RANGE, Daemons
from fleet import wait_until

METADATA_ADDRESSES = "169.254.0.0/16, 100.100.100.200"
TABLE = f"""
table ip cluster {{
  counter metadata {{}}
  chain services {{}}
  chain watch {{
    type filter hook prerouting priority raw
    ip daddr {{ {METADATA_ADDRESSES} }} counter name metadata drop
  }}
  chain from_pods {{ type nat hook prerouting priority -100; jump services; }}
  chain from_tests {{ type nat hook output priority -100; jump services; }}
  chain hairpin {{
    type nat hook postrouting priority 100
    ct status dnat ct mark 1 masquerade
  }}
  chain no_endpoint {{ type filter hook forward priority 0; ip daddr {SERVICE_RANGE} reject; }}
}}
"""


def nft(*words, script=None):
    command = ["nft", *words]
    return subprocess.run(command, input=script, text=True, check=True, stdout=subprocess.PIPE)


def ready_endpoints(service, slices):
    """Each is an address, and its ports by name."""
    metadata = service["metadata"]
    return [
        (endpoint["addresses"][0], {port["name"]: port["port"] for port in each["ports"] or []})
        for each in slices
        if each["metadata"]["namespace"] == metadata["namespace"]
        and each["metadata"]["labels"]["kubernetes.io/service-name"] == metadata["name"]
        for endpoint in each["endpoints"] or []
        if endpoint["conditions"]["ready"]
    ]


class Services(Daemons):
    """It must be used in the network namespace of the hub, which routes between the pods."""

    def __init__(self, folder, hub):
        super().__init__(folder)
        self.hub = hub
        self.rules = self.names = None

    def boot(self):
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        for interface in ("all", "bridge0"):
            Path(f"/proc/sys/net/ipv4/conf/{interface}/send_redirects").write_text("0")
        self.hub.configure("ip", f"route add {SERVICE_RANGE} dev bridge0")
        nft("--file", "-", script=TABLE)
        (self.folder / "hosts").touch()
        self.dns = self.start(
            Path("dnsmasq"),
            *("--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/#/"),
            f"--addn-hosts={self.folder / 'hosts'}",
        )
        # Before that, a SIGHUP would end it.
        wait_until(lambda: "started" in (self.folder / "dnsmasq.log").read_text())

    def update(self, services, slices):
        rules, names = ["flush chain ip cluster services"], []
        for service in services:
            name = "{name}.{namespace}.svc.cluster.local".format(**service["metadata"])
            address = service["spec"]["clusterIP"]
            endpoints = ready_endpoints(service, slices)
            if address == "None":
                names += [f"{pod} {name}\n" for pod, _ in endpoints]
                continue
            names.append(f"{address} {name}\n")
            # No Service of these tests has more than one endpoint.
            for pod, targets in endpoints[:1]:
                for port in service["spec"]["ports"]:
                    rule = (
                        f"add rule ip cluster services ip daddr {address} tcp dport {port['port']}"
                    )
                    rules.append(f"{rule} ip saddr {pod} ct mark set 1")
                    rules.append(f"{rule} dnat to {pod}:{targets[port.get('name', '')]}")
        if rules != self.rules:
            nft("--file", "-", script="\n".join(rules))
        if names != self.names:
            (self.folder / "hosts").write_text("".join(names))
            self.dns.send_signal(signal.SIGHUP)
        self.rules, self.names = rules, names

    def packets_to_metadata_addresses(self):
        """They are dropped, and the hub has no route out anyway."""
        listing = json.loads(nft("--json", "list", "counter", "ip", "cluster", "metadata").stdout)
        return listing["nftables"][-1]["counter"]["packets"]
