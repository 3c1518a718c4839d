"""What every figure gets, whichever page shows it: its look, its CSV file and its Python lines."""
