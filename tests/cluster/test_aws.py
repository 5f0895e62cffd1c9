"""cluster.yaml and its stack against moto, which stands in for AWS's API and runs no machines."""

import json
import sys

import pytest

from platform.nodes import to_come
from tests.cluster.machines import HOME, ROOT, machines, require

pytestmark = [pytest.mark.slow, pytest.mark.cluster]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    require()
    with machines(tmp_path_factory.mktemp("aws"), "laptop") as (laptop,):
        laptop.run(sys.executable, "-m", "tests.cluster.against_moto", f"{HOME}/seen", cwd=ROOT)
        return json.loads((laptop.home / "seen").read_text())


def tags_of(instance):
    return {tag["Key"]: tag["Value"] for tag in instance["Tags"]}


def states(instances):
    return sorted((tags_of(one)["ray-node-type"], one["State"]["Name"]) for one in instances)


def running(instances):
    alive = [one for one in instances if one["State"]["Name"] == "running"]
    return {tags_of(one)["ray-node-type"]: one for one in alive}


def test_without_the_stack_nothing_is_made(seen):
    assert seen["without_stack"]["untouched"]
    assert "LaunchTemplate" in seen["without_stack"]["error"]


def test_the_head_is_on_demand_and_a_waiting_trial_gets_a_spot_worker(seen):
    head, worker = seen["launches"]
    assert "InstanceMarketOptions" not in head
    assert worker["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert (worker["InstanceType"], worker["MaxCount"]) == ("g5.2xlarge", 1)
    assert running(seen["up"])["worker"]["InstanceLifecycle"] == "spot"


def test_a_search_on_the_lone_head_knows_that_eight_gpus_can_come(seen):
    coming = to_come(seen["bootstrap"], alive=[{"CPU": 8}])
    assert [(node["GPU"], node["CPU"]) for node in coming] == [(1, 8)] * 8


def test_only_ssh_is_open_and_only_to_the_given_address(seen):
    used = [[g["GroupId"] for g in one["SecurityGroups"]] for one in running(seen["up"]).values()]
    (group,) = [group for group in seen["groups"] if used == [[group["GroupId"]]] * 2]
    rules = {
        (rule["IpProtocol"], rule.get("FromPort"), rule.get("ToPort"), source[key])
        for rule in group["IpPermissions"]
        for kind, key in (
            ("IpRanges", "CidrIp"),
            ("Ipv6Ranges", "CidrIpv6"),
            ("UserIdGroupPairs", "GroupId"),
        )
        for source in rule[kind]
    }
    assert rules == {("tcp", 22, 22, "203.0.113.7/32"), ("-1", None, None, group["GroupId"])}


def test_only_the_head_has_a_role_and_it_allows_what_the_head_asks_for(seen):
    nodes = running(seen["up"])
    assert nodes["head"]["IamInstanceProfile"]["Arn"].endswith("/unshaken-head")
    assert "IamInstanceProfile" not in nodes["worker"]
    assert len(seen["roles"]) == 1  # Ray has not made its own, with full rights.
    allowed = set()
    for statement in seen["policy"]["Statement"]:
        actions = statement["Action"]
        allowed |= {actions} if isinstance(actions, str) else set(actions)
        for key, value in statement.get("Condition", {}).get("StringEquals", {}).items():
            if "Tag/" in key:
                assert tags_of(nodes["worker"])[key.partition("/")[2]] == value
    unused = {action for action in allowed if action.startswith("ec2:")} - set(seen["head_calls"])
    assert set(seen["head_calls"]) <= allowed
    assert unused == {"ec2:StartInstances", "ec2:StopInstances"}  # For on-demand workers.


def test_down_ends_the_workers_and_the_same_head_comes_back(seen):
    assert set(states(seen["down"])) == {("head", "stopped"), ("worker", "terminated")}
    assert list(running(seen["up_again"])) == ["head"]
    before, after = (running(seen[moment])["head"] for moment in ("up", "up_again"))
    assert before["InstanceId"] == after["InstanceId"]
