"""The daemon: captures audio, divides it into runs, and delivers their results. It imports no job."""
