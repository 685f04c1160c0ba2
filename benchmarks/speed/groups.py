"""The benchmark cases, by the names that ``--groups`` accepts."""

from benchmarks.speed.calls import CALLS
from benchmarks.speed.fits import MAIN_FITS, OTHER_FITS

GROUPS = {"main-fits": MAIN_FITS, "other-fits": OTHER_FITS, "calls": CALLS}
