"""Label files, shared by both jobs."""
