"""Times models in a host on the GPU, for `bench` and `build --tune`."""
