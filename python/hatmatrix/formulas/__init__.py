"""From the text of a formula to its terms, and from a batch of rows to their columns.

`tokens` and `grammar` find the terms. `syntax` reads the code in them, and `expressions` turns it
into `nodes`. `binding` joins them to the data's columns, design/learning.py fits their levels and
states, and `terms` codes the columns. The result is a frozen `schema`, which `stored` writes as
JSON. `naming` finds the term or coefficient that a user names. Nothing here opens a file.
"""
