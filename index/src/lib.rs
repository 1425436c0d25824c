//! A copy-on-write B+tree of byte keys.
