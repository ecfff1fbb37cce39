# Ray without Kubernetes, on AWS: ray up cluster/launcher.yaml
# First set docker.image to where you pushed the image, set ImageId, and run: ray get-auth-token --generate
cluster_name: drystream
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2

auth:
  ssh_user: ubuntu

docker:
  # Begin: written by scripts/generate.
  image: drystream:0.2.0-gpu
  # End: written by scripts/generate.
  container_name: drystream
  run_options: ["--env RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=315"]
  worker_run_options: ["--gpus all"]

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token
cluster_synced_files: []

head_node_type: head
available_node_types:
  # Runs the gateway and the resolver.
  head:
    resources: {}
    node_config:
      InstanceType: m6i.xlarge
      # An Ubuntu image with Docker and NVIDIA's driver 580 or later. Ray's default is too old for CUDA 13.
      ImageId: &machine ami-of-your-region
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    # The gateway and the resolver avoid this label, so that they keep no GPU node alive.
    labels: {drystream/gpu: "true"}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *machine
      BlockDeviceMappings: *disk

# The image has Ray already. The head's autoscaler needs the provider's library.
setup_commands: []
head_setup_commands:
  - pip install --user boto3
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --labels=drystream/gpu=true
