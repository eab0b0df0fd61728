"""Plait imports every module of this package, and searches its `conf` folder."""
