"""The maximum mean discrepancy between samples: its value, a two-sample test, and particle flows."""

from distkern.discrepancy.distance import Discrepancy, mmd
from distkern.discrepancy.flow import Flow, mmd_flow
from distkern.discrepancy.testing import TwoSampleTest, mmd_test

__all__ = ["Discrepancy", "Flow", "TwoSampleTest", "mmd", "mmd_flow", "mmd_test"]
