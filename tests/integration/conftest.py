import gc
import os

# The models are tiny. PyTorch's threads would only wait for each other, the longer on a busy host.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_finish():
    """Trainers collect garbage in each run, and would go through all the frameworks' objects."""
    gc.freeze()
