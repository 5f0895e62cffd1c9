# AWS: a CPU head, and spot GPU workers that come and go with the trials. See docs/launching.md.
# Deploy cluster/aws-stack.yaml once in this region, and then `ray up cluster.yaml` in this folder.
cluster_name: unshaken # The stack's ClusterName.
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: true # `ray down` stops the head, and `ray up` starts it again with its disk.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    max_workers: 0
    resources: {}
    node_config:
      InstanceType: m6i.2xlarge
      # It holds the stack's security group. Ray's own would open SSH to every address.
      LaunchTemplate: {LaunchTemplateName: unshaken}
      IamInstanceProfile: {Name: unshaken-head}
      # Ray's default image is too old for torch.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 500, VolumeType: gp3, Encrypted: true, DeleteOnTermination: false}
  gpu:
    min_workers: 0
    resources: {} # Ray fills in the cores and GPUs of the instance type.
    node_config:
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      LaunchTemplate: {LaunchTemplateName: unshaken}
      ImageId: *image
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}

# From here on, cluster.yaml and cluster-local.yaml are the same; Ray has no way to include a file.

auth_mode: token

# What the package is built from, so that every node runs the version in this checkout. Ray would
# read all of `.` at each launch, .venv and data included, and copy the data to every worker.
file_mounts:
  ~/.unshaken/source/cluster: cluster
  ~/.unshaken/source/ensembling: ensembling
  ~/.unshaken/source/platform: platform
  ~/.unshaken/source/search_spaces: search_spaces
  ~/.unshaken/source/trainables: trainables
  ~/.unshaken/source/.python-version: .python-version
  ~/.unshaken/source/README.md: README.md
  ~/.unshaken/source/pyproject.toml: pyproject.toml
  ~/.unshaken/source/unshaken.pth: unshaken.pth
  ~/.unshaken/source/unshaken.py: unshaken.py
rsync_exclude: [__pycache__]
cluster_synced_files: [~/.unshaken/versions]

setup_commands:
  - >-
    grep -qs unshaken/source/cluster/env.sh ~/.bashrc ||
    printf '\n%s\n' 'source ~/.unshaken/source/cluster/env.sh' >> ~/.bashrc
head_setup_commands:
  - bash ~/.unshaken/source/cluster/install.sh head
worker_setup_commands:
  - bash ~/.unshaken/source/cluster/install.sh worker

head_start_ray_commands:
  - ray stop
  # Autoscaler v2 never starts a worker under the local provider. Both files use the one that does.
  - >-
    ulimit -Sn hard; RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --disable-usage-stats
    --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
  - bash ~/.unshaken/source/cluster/serve-mlflow.sh
worker_start_ray_commands:
  - ray stop
  - ulimit -Sn hard; ray start --address=$RAY_HEAD_IP:6379
