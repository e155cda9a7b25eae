import os

# The models are tiny. PyTorch's threads would only wait for each other, the longer on a busy host.
os.environ.setdefault("OMP_NUM_THREADS", "1")
