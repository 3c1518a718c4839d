"""Runs slow request work in subprocesses, so that it blocks neither pages nor connections."""
