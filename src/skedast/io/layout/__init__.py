"""Spreadsheet layouts: titles, headers, subtotals and wide formats."""
