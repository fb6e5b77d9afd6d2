"""Elementary functions as straight-line vector code, and the notation that they are written in."""
