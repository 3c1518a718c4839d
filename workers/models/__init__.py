"""All torch code: loading, decoding and training. It imports neither Celery nor the store."""

import os

# transformers would otherwise fetch and run compiled kernels from the hub: that is remote code.
os.environ.setdefault("USE_HUB_KERNELS", "0")
