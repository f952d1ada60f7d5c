"""Reads CSV, Parquet, workbooks and data frames as named columns of cells."""

from graphnet.data.tables.table import Table, is_frame, is_records

__all__ = ["Table", "is_frame", "is_records"]
