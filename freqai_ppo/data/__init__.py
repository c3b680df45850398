"""Features and prices as arrays: a pair's data, a panel of pairs, and its windows."""
