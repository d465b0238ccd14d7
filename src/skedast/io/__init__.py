"""Input and output. Reading converts bytes to a table, then to typed columns, then to a panel."""
