"""The core data types (`Panel`, `Calendar`, `Origins`), and conversion to and from the caller's frames."""
