"""Instances from files, and solutions and pictures to files."""
