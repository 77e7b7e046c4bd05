"""From the text of a formula to its terms, and from a batch of rows to their columns.

`grammar` finds the terms and `expressions` reads the code in them into `nodes`. `binding` joins
them to the data's columns, `learning` fixes levels and states, and `terms` codes the columns.
"""
