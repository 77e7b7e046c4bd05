"""Tables, files, arrays and formulas, turned into a design: a source of blocks of rows."""
