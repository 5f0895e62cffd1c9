"""Takes cluster.yaml from the stack to `ray down` against moto, and writes what it saw as JSON.

Run in the checkout, with a scratch home and no network but loopback.
"""

import ast
import json
import logging
import os
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import boto3
from botocore.client import BaseClient
from moto.ec2.models.instances import Instance
from moto.server import ThreadedMotoServer
from ray.autoscaler._private import commands
from ray.autoscaler._private import resource_demand_scheduler as scheduler
from ray.autoscaler._private.node_launcher import BaseNodeLauncher
from ray.autoscaler._private.providers import _get_node_provider

SSH_FROM = "203.0.113.7/32"
BOOTSTRAP = Path.home() / "ray_bootstrap_config.yaml"
# Moto's instances have no SSH. Only the files that the head's autoscaler reads are delivered.
STAND_INS = {
    "ssh": "",
    "rsync": 'to=${!#}; case $to in *ray_bootstrap*) cp "${@: -2:1}" ~/"${to##*/}";; esac',
}


def prepare():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    # AWS gives a spot instance this id, and Ray goes by it. Moto leaves it out.
    Instance.spot_instance_request_id = property(lambda one: one.lifecycle and f"sir-{one.id}")
    server = ThreadedMotoServer("127.0.0.1", port=0)
    server.start()
    programs = Path.home() / "bin"
    programs.mkdir()
    for name, script in STAND_INS.items():
        (programs / name).write_text(f"#!/bin/bash\n{script}\n")
        (programs / name).chmod(0o755)
    os.environ.update(
        PATH=f"{programs}:{os.environ['PATH']}",
        AWS_ENDPOINT_URL="http://{}:{}".format(*server.get_host_and_port()),
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_DEFAULT_REGION="us-west-2",
        AWS_EC2_METADATA_DISABLED="true",
        RAY_USAGE_STATS_ENABLED="0",
    )


def up():
    commands.create_or_update_cluster("cluster.yaml", None, None, False, False, yes=True)


def instances():
    groups = boto3.client("ec2").describe_instances()["Reservations"]
    return [instance for group in groups for instance in group["Instances"]]


def add_worker():
    """As the head's autoscaler does when a trial waits for a GPU."""
    config = json.loads(BOOTSTRAP.read_text())
    types, trial = config["available_node_types"], {"CPU": 1, "GPU": 1}
    score = partial(scheduler._default_utilization_scorer, node_availability_summary=None)
    wanted, _ = scheduler.get_nodes_for(types, {"head": 1}, "head", 8, [trial], score)
    provider = _get_node_provider(config["provider"], config["cluster_name"])
    launcher = BaseNodeLauncher(provider, *[mock.Mock()] * 3, node_types=types)
    for name, count in wanted.items():
        launcher.launch_node(config, count, name)
    for node in provider.non_terminated_nodes({"ray-node-type": "worker"}):
        provider.set_node_tags(node, {"ray-node-status": "up-to-date"})


def main():
    prepare()
    ec2, iam, seen = boto3.client("ec2"), boto3.client("iam"), {}
    groups = ec2.describe_security_groups()["SecurityGroups"]
    try:
        up()
    except Exception as error:
        is_untouched = ec2.describe_security_groups()["SecurityGroups"] == groups
        seen["without_stack"] = {"error": str(error), "untouched": is_untouched and not instances()}

    boto3.client("cloudformation").create_stack(
        StackName="unshaken",
        TemplateBody=Path("cluster/aws-stack.yaml").read_text(),
        Parameters=[{"ParameterKey": "SshFrom", "ParameterValue": SSH_FROM}],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )
    spy = mock.patch.object(
        BaseClient, "_make_api_call", autospec=True, side_effect=BaseClient._make_api_call
    )
    with spy as calls:
        up()
    seen["launches"] = [c.args[2] for c in calls.call_args_list if c.args[1] == "RunInstances"]
    seen["bootstrap"] = json.loads(BOOTSTRAP.read_text())
    with spy as calls:
        add_worker()
        # What `ray exec --stop` runs on the head.
        commands.teardown_cluster(str(BOOTSTRAP), True, True, None, keep_min_workers=False)
    seen["launches"] += [c.args[2] for c in calls.call_args_list if c.args[1] == "RunInstances"]
    seen["head_calls"] = [
        f"{call.args[0].meta.service_model.service_name}:{call.args[1]}"
        for call in calls.call_args_list
    ]

    add_worker()
    seen["up"] = instances()
    seen["groups"] = ec2.describe_security_groups()["SecurityGroups"]
    (role,) = iam.get_instance_profile(InstanceProfileName="unshaken-head")["InstanceProfile"][
        "Roles"
    ]
    seen["roles"] = [role["RoleName"] for role in iam.list_roles()["Roles"]]
    policy = iam.get_role_policy(RoleName=role["RoleName"], PolicyName="workers-and-bucket")
    seen["policy"] = ast.literal_eval(policy["PolicyDocument"])  # Moto keeps a stack's as a repr.
    commands.teardown_cluster("cluster.yaml", True, False, None, keep_min_workers=False)
    seen["down"] = instances()
    up()
    seen["up_again"] = instances()
    Path(sys.argv[1]).write_text(json.dumps(seen, default=str))


if __name__ == "__main__":
    main()
