"""Optional: distance estimates from the low band, which refine the boundary posteriors.

A job feeds an `Odometer` and passes it to `refine_posterior`.
"""

from tracksense.surfaces.odometry.distance_constraint import refine_posterior
from tracksense.surfaces.odometry.odometer import Odometer

__all__ = ["Odometer", "refine_posterior"]
