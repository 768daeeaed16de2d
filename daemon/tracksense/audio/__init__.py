"""Audio capture, audio files, label output and signal processing that both jobs use."""
