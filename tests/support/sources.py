"""Reads a source back as plain lists, to compare with what was saved."""

import pickle

import numpy as np

from hatmatrix.sources.opening import open_data


def cells_of(batch):
    def cells(column):
        if column.labels is None:
            return [None if np.isnan(value) else value for value in column.values.tolist()]
        return [None if code < 0 else column.labels[code] for code in column.values]

    return {name: cells(column) for name, column in batch.columns.items()}


def joined(earlier, later):
    return {name: earlier[name] + later[name] for name in earlier}


def read_source(data, mentioned=("price",), names=None):
    source = open_data(data, mentioned=mentioned, threads=2)
    source = pickle.loads(pickle.dumps(source))
    return source.reduce(names or source.names, cells_of, joined, progress=False)
