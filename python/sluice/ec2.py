"""EC2 as a command provider: `python -m sluice.ec2 launch|terminate|list`. See docs/fleet.md."""

import argparse
import os
import sys
from collections.abc import Iterator
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

_TOKEN_TAG = "sluice:token"
# A stopped instance still has to be terminated.
_EXISTING = ["pending", "running", "stopping", "stopped"]
_PAGE_SIZE = 1000
# After these errors EC2 has launched nothing, and another pool may succeed.
_REFUSALS = {
    "InstanceLimitExceeded",
    "InsufficientCapacity",
    "InsufficientFreeAddressesInSubnet",
    "InsufficientHostCapacity",
    "InsufficientInstanceCapacity",
    "MaxSpotInstanceCountExceeded",
    "SpotMaxPriceTooLow",
    "UnfulfillableCapacity",
    "Unsupported",
    "VcpuLimitExceeded",
}
# This limit is the account's, so no other pool would do better.
_THROTTLED = "RequestLimitExceeded"


class Instances:
    """The instances that carry all of `tags`."""

    def __init__(self, client: Any, tags: dict[str, str]) -> None:
        self._client = client
        self._tags = tags

    def find(self, **filters: str) -> Iterator[tuple[str, str]]:
        """Each instance's id and launch token."""
        wanted = {f"tag:{key}": value for key, value in self._tags.items()} | filters
        pages = self._client.get_paginator("describe_instances").paginate(
            Filters=[{"Name": "instance-state-name", "Values": _EXISTING}]
            + [{"Name": name, "Values": [value]} for name, value in wanted.items()],
            PaginationConfig={"PageSize": _PAGE_SIZE},
        )
        for instance in pages.search("Reservations[].Instances[]"):
            tags = {tag["Key"]: tag["Value"] for tag in instance.get("Tags", [])}
            yield instance["InstanceId"], tags.get(_TOKEN_TAG, "")

    def launch(self, template: str, pool: str, token: str) -> str:
        name, _, version = template.partition(":")
        key = "LaunchTemplateId" if name.startswith("lt-") else "LaunchTemplateName"
        tags = [{"Key": k, "Value": v} for k, v in (self._tags | {_TOKEN_TAG: token}).items()]
        answer = self._client.run_instances(
            LaunchTemplate={key: name, "Version": version or "$Default"},
            MinCount=1,
            MaxCount=1,
            # EC2 answers a repeated token with the instance that it has made already.
            ClientToken=token,
            # Tags that were added afterwards could fail, and leave an instance that no list shows.
            TagSpecifications=[{"ResourceType": "instance", "Tags": tags}],
            **_pool_parameters(pool),
        )
        return str(answer["Instances"][0]["InstanceId"]) if answer["Instances"] else ""

    def terminate(self, instance: str) -> None:
        if any(self.find(**{"instance-id": instance})):
            self._client.terminate_instances(InstanceIds=[instance])
        elif not self._has_ended(instance):
            raise ValueError(f"{instance} is not among the instances with these tags, or not yet")

    def _has_ended(self, instance: str) -> bool:
        answer = self._client.describe_instances(
            Filters=[
                {"Name": "instance-id", "Values": [instance]},
                {"Name": "instance-state-name", "Values": ["shutting-down", "terminated"]},
            ]
        )
        return bool(answer["Reservations"])


def _pool_parameters(pool: str) -> dict[str, Any]:
    """Reads `MARKET[:TYPE[:SUBNET]]`. What is left out is up to the template."""
    market, *rest = pool.split(":")
    if market not in ("", "spot", "on-demand") or len(rest) > 2:
        raise ValueError(f"the pool {pool!r} is not spot or on-demand, then [:TYPE[:SUBNET]]")
    parameters: dict[str, Any] = {
        name: value
        for name, value in zip(("InstanceType", "SubnetId"), rest, strict=False)
        if value
    }
    if market == "spot":
        # A persistent request would launch again by itself, without the ledger's knowledge.
        parameters["InstanceMarketOptions"] = {
            "MarketType": "spot",
            "SpotOptions": {"SpotInstanceType": "one-time"},
        }
    return parameters


def _tag(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    if not key or not value:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


def _parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m sluice.ec2", description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    for name in ("launch", "terminate", "list"):
        action = actions.add_parser(name)
        scope = action.add_mutually_exclusive_group(required=True)
        scope.add_argument(
            "--tag", type=_tag, action="append", metavar="KEY=VALUE", help="marks this fleet"
        )
        if name == "launch":
            action.add_argument("--template", required=True, metavar="NAME_OR_ID[:VERSION]")
        else:
            scope.add_argument("--any", action="store_true", help="every instance in the region")
        action.add_argument("--region", help="default: that of the AWS configuration")
        action.add_argument("--endpoint-url", metavar="URL")
        if name == "terminate":
            action.add_argument("instance")
    arguments = parser.parse_args(words)
    if arguments.action == "launch" and not os.environ.get("SLUICE_LAUNCH_TOKEN"):
        parser.error("launch needs SLUICE_LAUNCH_TOKEN, which the coordinator sets")
    return arguments


def _run(arguments: argparse.Namespace) -> None:
    client = boto3.client(
        "ec2",
        region_name=arguments.region,
        endpoint_url=arguments.endpoint_url,
        # The ledger does the retrying. EC2 answers "no capacity" with a status 500, and a retry
        # here would only delay the next pool.
        config=Config(connect_timeout=5, read_timeout=20, retries={"total_max_attempts": 1}),
    )
    instances = Instances(client, dict(arguments.tag or []))
    if arguments.action == "launch":
        pool = os.environ.get("SLUICE_POOL", "")
        print(instances.launch(arguments.template, pool, os.environ["SLUICE_LAUNCH_TOKEN"]))
    elif arguments.action == "terminate":
        instances.terminate(arguments.instance)
    else:
        for instance, token in list(instances.find()):
            print(f"{instance} token={token}" if token else instance)


def main(words: list[str] | None = None) -> int:
    try:
        _run(_parse(words))
    except (BotoCoreError, ClientError, ValueError) as error:
        print(error, file=sys.stderr)
        code = error.response["Error"]["Code"] if isinstance(error, ClientError) else ""
        if code == _THROTTLED:
            return os.EX_UNAVAILABLE
        return os.EX_TEMPFAIL if code in _REFUSALS else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
