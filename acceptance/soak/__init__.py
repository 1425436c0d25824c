"""A long run of mixed traffic with kills, in which nothing may be lost and nothing may keep growing."""
