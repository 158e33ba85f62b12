"""Random Dask pipelines over a table with y = 2x, and ways to take X and Y from them."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


def table(rng, n=60):
    x = rng.uniform(1, 2, n)
    return pd.DataFrame({"x": x, "y": 2 * x, "g": rng.integers(5, size=n), "u": rng.permutation(n)})


def _values(frame):
    return [name for name in ("x", "y") if name in frame.columns]


def _lookup():
    return pd.DataFrame({"g": [3, 1, 4, 0, 2]})


# Each keeps g and u, and works without x or without y.
STEPS = {
    "shuffle": lambda d: d.shuffle("g"),
    "task shuffle": lambda d: d.shuffle("g", shuffle_method="tasks"),
    "shuffle and renumber": lambda d: d.shuffle("g").reset_index(drop=True),
    "sort with ties": lambda d: d.sort_values("g"),
    "sort": lambda d: d.sort_values("u", ascending=False),
    "index with ties": lambda d: d.assign(i=d.g).set_index("i"),
    "index": lambda d: d.assign(i=d.u).set_index("i"),
    "merge": lambda d: d.merge(dd.from_pandas(_lookup(), 2), on="g", broadcast=False),
    "lookup": lambda d: d.merge(_lookup(), on="g", how="right").dropna(),
    "groupby": lambda d: d.groupby(["u", "g"])[_values(d)].mean(split_out=2).reset_index(),
    "distinct": lambda d: d.drop_duplicates(["u"]),
    "filter": lambda d: d[d.u % 7 > 0],
    "fewer": lambda d: d.repartition(npartitions=2),
    "one": lambda d: d.repartition(npartitions=1),
    "more": lambda d: d.clear_divisions().repartition(npartitions=5),
    "renumber": lambda d: d.reset_index(drop=True),
    "persist": lambda d: d.persist(),
}

FORMS = {
    "frame": lambda v: v,
    "scaled": lambda v: np.exp(np.log(v)) + 0,
    "mapped": lambda v: v.map_partitions(lambda part: part),
    "persisted": lambda v: v.persist(),
    "repartitioned": lambda v: v.clear_divisions().repartition(npartitions=3),
    "array": lambda v: v.to_dask_array(),
    "counted array": lambda v: v.to_dask_array(lengths=True),
    "array of persisted": lambda v: v.persist().to_dask_array(),
    "pandas": lambda v: v.compute(),
    "numpy": lambda v: v.compute().to_numpy(),
}


def through(frame, steps):
    for step in steps:
        frame = STEPS[step](frame)
    return frame
