"""Shortest paths, spanning trees and matchings."""
