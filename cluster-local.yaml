# Machines that you have. Fill in the addresses and the login, and then `ray up cluster-local.yaml`
# in this folder. See docs/launching.md.
cluster_name: unshaken-local

provider:
  type: local
  head_ip: head.example
  worker_ips: [worker-1.example, worker-2.example]

auth:
  ssh_user: ubuntu
  # Ray copies this key to the head, which logs in to the workers. Make one for the cluster alone.
  ssh_private_key: ~/.ssh/unshaken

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
