"""Parse the numbers and times in a table, and infer its time, id and target columns."""
