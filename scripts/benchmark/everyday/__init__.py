"""The everyday jobs that `examples/` lacks, the peers' versions of all of them, and inputs."""
