"""Files of arrays: NDArray, npy, npz and safetensors."""
