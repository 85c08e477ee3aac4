"""The node whose spawns are measured."""

from relay_sdk.fleet import define_node, spawn

node = define_node(name="bench", capabilities={"spawn:scripted": spawn("scripted", permission="read_only")})
