# One AWS machine with four GPUs: `ray up cluster.yaml`. See docs/cluster.md before you use it.
cluster_name: unshaken
max_workers: 0

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: true # `ray down` stops the machine, and keeps its disk with your results.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    max_workers: 0
    resources: {}
    node_config:
      # Ray's default image is too old for torch.
      ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      InstanceType: g5.12xlarge
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 500, VolumeType: gp3}

# This checkout is what gets installed, so the machine runs the version that you have.
file_mounts:
  ~/unshaken: .
rsync_exclude: [.git, .venv, runs]

setup_commands:
  - pip install --quiet --user uv
  - ~/.local/bin/uv venv --allow-existing --python 3.11 ~/venv
  - ~/.local/bin/uv pip install --python ~/venv --editable ~/unshaken boto3
  - grep -q venv/bin/activate ~/.bashrc || echo 'source ~/venv/bin/activate' >> ~/.bashrc
# Ray's own defaults would install a nightly build.
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  # With usage stats off, a head still posts one report unless the report's address is no URL.
  - >-
    RAY_USAGE_STATS_REPORT_URL=off ray start --head --port=6379 --disable-usage-stats
    --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands: []
