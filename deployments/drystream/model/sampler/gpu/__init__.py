"""The stages as Triton kernels. They need only torch, Triton and NumPy."""
