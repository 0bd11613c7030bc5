"""The laboratory: simulated scenes, reference trackers, probes, sweeps and tuning."""

from trackassess.lab.blackbox import Command, TrackerFailed
from trackassess.lab.probes import probe
from trackassess.lab.simulation import Simulation, simulate
from trackassess.lab.sweeps import sweep
from trackassess.lab.trackers import track
from trackassess.lab.tuning import tune

__all__ = ["Command", "Simulation", "TrackerFailed", "probe", "simulate", "sweep", "track", "tune"]
