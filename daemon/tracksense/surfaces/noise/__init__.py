"""Squeak and rattle detection: compares the high bands on each surface with those of normal cars.

`band_levels` summarizes the audio as it arrives, `features` measures each segment, and `scoring` compares
the measurements with a `reference`, which `calibration` fits to unlabeled runs. No module does any I/O.
"""
