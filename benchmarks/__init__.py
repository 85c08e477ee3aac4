"""`make bench`. Every server here is started by the benchmark, on loopback."""
