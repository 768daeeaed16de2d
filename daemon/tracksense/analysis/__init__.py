"""The contract between a model and its callers, and the loop that feeds a job."""
