"""Finds the readings that would bend the fit."""
