"""The CrewX server: machines, their agents, and the commands that start and stop those."""
