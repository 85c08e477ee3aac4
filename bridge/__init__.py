"""CrewX Bridge: enrolls a machine, and supervises the coding agents that its workspace starts there."""
