"""The recorder daemon, its jobs and the command line. No module in this package imports torch."""

import os

# onnxruntime reads this on import. Without it, it sends telemetry to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
