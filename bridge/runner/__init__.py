"""The supervised process between the daemon and a harness. It alone holds its run's token."""
