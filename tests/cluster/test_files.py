"""The launch files, read as Ray reads them, and checked for what its validation lets through."""

import json
import subprocess
import tomllib
from pathlib import Path

import pytest
import ray.autoscaler
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from tests.cluster.machines import ROOT

AWS, LOCAL = "cluster.yaml", "cluster-local.yaml"
SOURCE = "~/.unshaken/source/"
STACK = ROOT / "cluster" / "aws-stack.yaml"


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


@pytest.fixture(params=[AWS, LOCAL])
def config(request):
    return prepare_config(read(request.param))


def commands_of(config):
    return [line for key, lines in config.items() if key.endswith("_commands") for line in lines]


def test_it_is_valid_and_no_provider_key_is_misspelt(config):
    validate_config(config)
    schema = json.loads(Path(ray.autoscaler.__file__).with_name("ray-schema.json").read_text())
    assert set(config["provider"]) <= set(schema["properties"]["provider"]["properties"])


def test_both_files_set_up_a_node_in_the_same_way():
    aws, local = read(AWS), read(LOCAL)
    shared = set(local) - {"cluster_name", "provider", "auth"}
    assert {key: aws[key] for key in shared} == {key: local[key] for key in shared}
    assert set(commands_of(prepare_config(aws))) == set(commands_of(local))  # None is Ray's.


def test_the_mounts_are_what_the_package_is_built_from(config):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    sources = {*wheel["only-include"], *wheel["force-include"], project["project"]["readme"]}
    sources |= {"pyproject.toml", ".python-version", "cluster"}
    assert config["file_mounts"] == {SOURCE + name: name for name in sources}
    assert all((ROOT / name).exists() for name in sources)


def test_the_scripts_that_it_runs_exist_and_parse(config):
    words = {word.strip("'") for line in commands_of(config) for word in line.split()}
    scripts = {ROOT / word.removeprefix(SOURCE) for word in words if word.startswith(SOURCE)}
    assert scripts == set(ROOT.glob("cluster/*.sh"))
    for script in scripts:
        subprocess.run(["bash", "-n", script], check=True)


def test_the_head_is_private_and_calls_nobody(config):
    assert config["auth_mode"] == "token"
    (start,) = [line.split() for line in config["head_start_ray_commands"] if "ray start" in line]
    assert {"--dashboard-host=127.0.0.1", "--disable-usage-stats"} <= set(start)
    script = ["bash", "-c", "source cluster/env.sh; env"]
    variables = subprocess.check_output(script, cwd=ROOT, env={"PATH": "/usr/bin:/bin"}, text=True)
    assert {
        "RAY_USAGE_STATS_REPORT_URL=off",
        "MLFLOW_DISABLE_TELEMETRY=true",
        "MLFLOW_TRACKING_URI=http://127.0.0.1:5000",
    } <= set(variables.splitlines())


def test_aws_would_understand_each_node_config():
    from botocore.session import get_session
    from botocore.validate import validate_parameters

    shape = get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for node in read(AWS)["available_node_types"].values():
        validate_parameters(node["node_config"] | {"MinCount": 1, "MaxCount": 1}, shape)


def test_spot_workers_scale_to_zero_and_the_heads_disk_outlives_it():
    config = prepare_config(read(AWS))
    workers = config["available_node_types"]
    head = workers.pop(config["head_node_type"])["node_config"]
    assert config["provider"]["cache_stopped_nodes"]
    assert "InstanceMarketOptions" not in head
    assert head["BlockDeviceMappings"][0]["Ebs"]["DeleteOnTermination"] is False
    assert workers
    for worker in workers.values():
        node = worker["node_config"]
        assert worker["min_workers"] == 0 < worker["max_workers"]
        assert node["InstanceMarketOptions"]["MarketType"] == "spot"
        assert node["BlockDeviceMappings"][0]["Ebs"]["DeleteOnTermination"] is True
        assert node["LaunchTemplate"] == head["LaunchTemplate"]
        assert "IamInstanceProfile" not in node


def test_the_stack_has_the_names_that_the_cluster_file_asks_for_and_no_wide_rights():
    stack = yaml.load(STACK.read_text(), yaml.BaseLoader)  # It reads `!Ref X` as "X".
    made = {name: resource["Properties"] for name, resource in stack["Resources"].items()}
    config, name = read(AWS), stack["Parameters"]["ClusterName"]["Default"]
    head = config["available_node_types"]["head"]["node_config"]
    assert config["cluster_name"] == head["LaunchTemplate"]["LaunchTemplateName"] == name
    profile = made["HeadProfile"]["InstanceProfileName"].replace("${ClusterName}", name)
    assert head["IamInstanceProfile"] == {"Name": profile}
    assert "Default" not in stack["Parameters"]["SshFrom"]
    assert "ManagedPolicyArns" not in made["HeadRole"]
    (policy,) = made["HeadRole"]["Policies"]
    for statement in policy["PolicyDocument"]["Statement"]:
        actions = statement["Action"]
        for action in [actions] if isinstance(actions, str) else actions:
            assert "*" not in action
            assert action != "iam:PassRole"
            assert statement["Resource"] != "*" or action.startswith("ec2:Describe")
