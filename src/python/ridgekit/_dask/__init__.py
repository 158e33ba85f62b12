"""Dask input. Importing this package imports Dask."""

from .gathering import gather
from .summary import accumulate

__all__ = ["accumulate", "gather"]
