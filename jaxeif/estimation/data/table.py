"""Reads columns from pandas, polars, Arrow or a dict, each as a pandas Series."""

from collections.abc import Hashable, Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from jaxeif.errors import DataError, suggestion

MOST_ROWS = 50_000_000


class Table:
    def __init__(self, data: Any) -> None:
        self._data: Any = data if isinstance(data, pd.DataFrame | Mapping) else _frame(data)
        self.names: list[Hashable] = list(getattr(self._data, "columns", data))
        held = list(data.values()) if isinstance(data, Mapping) else [self._data]
        indexes = [x.index for x in held if isinstance(x, pd.Series | pd.DataFrame)]
        self._labelled = bool(indexes)
        self.index: pd.Index = indexes[0] if indexes else pd.RangeIndex(len(held[0]) if held else 0)
        if not 2 <= len(self.index) <= MOST_ROWS:
            raise DataError(
                f"The data have {len(self.index):,} rows, but need from 2 to {MOST_ROWS:,}."
            )

    def has(self, name: Any) -> bool:
        return isinstance(name, Hashable) and name in self.names

    def select(self, what: Any, role: str) -> list[pd.Series]:
        """The columns meant by a name, a list of names, or values with one item per row."""
        if isinstance(what, nw.Series) or nw.dependencies.is_into_series(what):
            return [self._aligned(what, role)]
        if self.has(what):
            if self.names.count(what) > 1:
                raise DataError(f"The data have several columns named {what!r}. Keep one.")
            if isinstance(self._data, nw.DataFrame):
                return [self._aligned(self._data.get_column(what), what)]
            return self._values(self._data[what], what)
        if isinstance(what, str | int):
            raise DataError(
                f"The data have no column {what!r}, which is needed for {role}. "
                f"{suggestion(what, self.names)}"
            )
        if isinstance(what, set | frozenset):
            what = sorted(what, key=str)
        if isinstance(what, list | tuple | pd.Index | range) and (
            len(what) != len(self.index) or all(map(self.has, what))
        ):
            return [column for item in what for column in self.select(item, role)]
        return self._values(what, role)

    def one(self, what: Any, role: str) -> pd.Series:
        columns = self.select(what, role)
        if len(columns) != 1:
            raise DataError(f"{role} needs one column, but got {len(columns)}.")
        return columns[0]

    def _values(self, values: Any, name: Hashable) -> list[pd.Series]:
        if isinstance(values, pd.DataFrame):
            return [self._aligned(column, label) for label, column in values.items()]
        if isinstance(values, pd.Series) or np.ndim(values) != 2:
            return [pd.Series(self._aligned(values, name), name=name)]
        columns = np.asarray(values).T
        return [self._aligned(column, f"{name}[{i}]") for i, column in enumerate(columns)]

    def _aligned(self, values: Any, name: Hashable) -> pd.Series:
        """The values in the order of the rows, on a plain index."""
        if isinstance(values, pd.Series):
            series = values if values.index.equals(self.index) else self._reordered(values, name)
        elif isinstance(values, nw.Series) or nw.dependencies.is_into_series(values):
            column = nw.from_native(values, series_only=True)
            categorical = column.dtype in (nw.Categorical, nw.Enum)
            series = pd.Series(column.to_numpy(), dtype="category" if categorical else None)
            series.name = column.name or None
        elif np.ndim(values) == 1:
            plain = isinstance(values, list | np.ndarray) or hasattr(values, "isna")
            series = pd.Series(values if plain else np.asarray(values), copy=False)
        else:
            raise DataError(f"{name} must be a column's name or one value per row, not {values!r}.")
        if len(series) != len(self.index):
            raise DataError(f"{name} has {len(series):,} values for {len(self.index):,} rows.")
        label = name if series.name is None else series.name
        return pd.Series(series.array, name=label, copy=False)

    def _reordered(self, series: pd.Series, name: Hashable) -> pd.Series:
        matchable = self._labelled and series.index.is_unique and self.index.is_unique
        if not matchable or not self.index.isin(series.index).all():
            raise DataError(
                f"The Series for {name} has another index than the data, and cannot be matched to "
                "their rows. Make it a column, or pass .to_numpy() if its order is already right."
            )
        return series.reindex(self.index)


def _frame(data: Any) -> Any:
    try:
        return nw.from_native(data, eager_only=True)
    except TypeError as error:
        raise DataError(
            f"`data` must be a pandas, polars or Arrow table, or a dict of arrays, not {type(data)}. "
            "Read a file, or collect a lazy frame, first."
        ) from error
