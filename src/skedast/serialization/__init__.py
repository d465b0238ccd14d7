"""The file format of saved fits."""
