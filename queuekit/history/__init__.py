"""The bounded record of finished jobs.

The write that ends some jobs also stores one block with their records. `packing` makes it, keeping
what `arguments` allows, in the layout of `blocks`. `reading` finds records, and `upkeep` merges
small blocks and deletes old ones.
"""
