"""One module per annotation format, each parsing its files into records. `detection` has the table of formats."""
