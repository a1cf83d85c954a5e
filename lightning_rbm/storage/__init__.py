"""Writing, reading and migrating encoders, checkpoints and recipes.

No code outside this package sees a format's version: it gets today's layout, or an error.
"""
