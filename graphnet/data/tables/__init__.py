"""Reads CSV, Parquet, spreadsheets and data frames as named columns of cells."""

from graphnet.data.tables.table import Table, Words, is_frame

__all__ = ["Table", "Words", "is_frame"]
