"""What a column means: numbers, or categories."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from jaxeif.errors import DataError, listing
from jaxeif.learners.task import Floats, Mask

NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
DATES = {"date", "datetime", "datetime64", "period"}
NUMBER_AS_TEXT = re.compile(
    r"\s*[(<>]?[-+\u2212]?[$\u00a3\u20ac]?\s?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?\s?[%$\u20ac)-]?\s*", re.I
)
FEWEST_FOR_ID = 50  # with fewer rows, all values may differ by chance


@dataclass(frozen=True)
class Column:
    name: Hashable
    values: Floats  # numbers, or positions in `labels`; NaN where missing
    labels: tuple[Any, ...] | None = None  # for categories
    coded: bool = False  # whether the user set the positions, through `levels`
    declared: bool = False  # whether the type of the column says that it holds categories
    whole: bool = False  # whether its type is an integer

    @cached_property
    def missing(self) -> int:
        return int(np.count_nonzero(np.isnan(self.values)))

    def take(self, rows: Mask) -> "Column":
        return replace(self, values=self.values[rows])

    def numbers(self, variable: str) -> Floats:
        """The values, for a variable that the estimand computes with."""
        if self.labels is None or self.coded:
            return self.values
        if types.infer_dtype(self.labels) in NUMERIC:
            positions = np.nan_to_num(self.values, nan=-1).astype(int)
            return np.array([*self.labels, np.nan], dtype=float)[positions]
        if len(self.labels) > 10:
            self._refuse_numbers_as_text()
        raise DataError(
            f"{self.name!r} holds {listing(self.labels)}, but the estimand uses {variable} as a "
            f"number. Pass levels={{{variable!r}: [...]}} to code the labels as 0, 1, ..., with the "
            "untreated or reference one first. If they are numbers held as text, use pd.to_numeric."
        )

    def require_covariate(self) -> None:
        """Refuses a column that would be taken for something it is not."""
        present = len(self.values) - self.missing
        if self.labels is None:
            if self.whole and present >= FEWEST_FOR_ID and self._counts_rows(present):
                raise DataError(
                    f"The covariate {self.name!r} looks like a row id: it numbers the rows without "
                    "repeats. Leave it out, or convert it to float if it is a real measurement."
                )
        elif not self.coded:
            if not self.declared:
                self._refuse_numbers_as_text()
            self._refuse_near_duplicates()
            if present >= FEWEST_FOR_ID and len(self.labels) > present / 2:
                raise DataError(
                    f"The covariate {self.name!r} has {len(self.labels):,} different labels in "
                    f"{present:,} rows, such as {listing(self.labels[:2])}, so it looks like an id. "
                    "Leave it out, pass it as `cluster`, or parse it if it holds dates."
                )

    def _counts_rows(self, present: int) -> bool:
        span = np.nanmax(self.values) - np.nanmin(self.values)
        # Whole numbers this dense would collide unless they were made to be distinct.
        dense = present - 1 <= span < present**2 / 40
        return bool(dense and len(pd.unique(self.values)) - bool(self.missing) == present)

    def _refuse_numbers_as_text(self) -> None:
        assert self.labels is not None
        numeric = [label for label in self.labels if NUMBER_AS_TEXT.fullmatch(str(label))]
        if len(numeric) >= 2 and len(numeric) >= 0.6 * len(self.labels):
            failed = pd.to_numeric(pd.Series(self.labels, dtype=object), errors="coerce").isna()
            odd = [label for label, fails in zip(self.labels, failed, strict=True) if fails]
            raise DataError(
                f"{self.name!r} holds numbers as text, such as {listing((odd or numeric)[:3])}. "
                "Convert it with pd.to_numeric, minding decimal commas and codes for missing "
                "values, or with .astype('category') if they are labels."
            )

    def _refuse_near_duplicates(self) -> None:
        assert self.labels is not None
        trimmed = pd.Index([str(label).strip() for label in self.labels])
        if trimmed.has_duplicates:
            twins = np.flatnonzero(trimmed == trimmed[trimmed.duplicated()][0])
            raise DataError(
                f"{self.name!r} has the labels {listing(self.labels[i] for i in twins)}, which "
                "differ only in spacing or type. Make them agree, as with .str.strip()."
            )


def read_column(series: pd.Series) -> Column:
    kind = types.infer_dtype(series)
    if kind in NUMERIC:
        values = _floats(series)
        if infinite := np.count_nonzero(np.isinf(values)):
            raise DataError(
                f"{series.name!r} is infinite in {infinite:,} rows. Correct them, or set them to "
                "NaN if they are missing."
            )
        return Column(series.name, values, whole=kind == "integer")
    if kind in DATES:
        moments = series.dt.to_timestamp() if kind == "period" else series
        series = pd.to_datetime(moments, utc=True) - pd.Timestamp(0, tz="UTC")
    if kind in DATES or kind.startswith("timedelta"):
        return Column(series.name, _floats(pd.to_timedelta(series) / pd.Timedelta(days=1)))
    try:
        codes, found = pd.factorize(series)
    except TypeError as error:
        raise DataError(f"{series.name!r} must hold one number or label in each row.") from error
    # Sorted, so that the order of rows and the library that holds them make no difference.
    labels = found.tolist()
    order = sorted(range(len(labels)), key=lambda i: (isinstance(labels[i], str), _key(labels[i])))
    positions = np.append(np.argsort(order), np.nan)[codes]
    ordered = tuple(labels[i] for i in order)
    return Column(series.name, positions, ordered, declared=kind == "categorical")


def code_column(series: pd.Series, variable: str, levels: Sequence[Any]) -> Column:
    """Codes the labels in `levels` as 0, 1, ..."""
    if isinstance(levels, str | set | dict) or len(set(levels)) != len(levels):
        raise DataError(f"levels[{variable!r}] must be a list of distinct labels, in order.")
    codes, found = pd.factorize(series)
    position = {label: float(i) for i, label in enumerate(levels)}
    if unknown := [label for label in found.tolist() if label not in position]:
        raise DataError(
            f"{series.name!r} holds {listing(unknown)}, which levels[{variable!r}] does not list: "
            f"it has {listing(levels)}. List every label, or correct the data."
        )
    positions = np.array([*(position[label] for label in found.tolist()), np.nan])
    return Column(series.name, positions[codes], tuple(levels), coded=True)


def _floats(series: pd.Series) -> Floats:
    if isinstance(series.dtype, np.dtype) and series.dtype != object:
        return series.to_numpy(dtype=float)
    return series.to_numpy(dtype=float, na_value=np.nan)


def _key(label: Any) -> tuple[float, str]:
    return (label, "") if isinstance(label, int | float) else (0, str(label))
