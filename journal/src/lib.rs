//! A write-ahead journal of reused segments, with group commit.
