"""Takes a store from format 1 to format 2. Nothing outside this package knows format 1.

`upgrade` lists the steps. Each one writes the new form of a thing before it deletes the old one,
and can be repeated, so a migration can be killed anywhere and run again.
"""
