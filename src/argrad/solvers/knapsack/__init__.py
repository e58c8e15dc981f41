"""The 0-1 knapsack, with one or several resources."""
