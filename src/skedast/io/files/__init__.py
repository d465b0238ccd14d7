"""File formats: read a file into a `Table` of cells, and write a frame to a file."""
