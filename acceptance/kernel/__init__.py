"""Tests that need root: kills, power cuts and a full disk, on real file systems."""
