"""Makes the performance page, its chart and the README's table from the results file. It needs no GPU."""
