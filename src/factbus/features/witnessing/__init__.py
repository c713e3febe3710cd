"""Witnesses: gathering their cosignatures on the server, and `factbus witness`, which is one."""
