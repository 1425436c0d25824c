//! Finds the patterns that cover an address, in a time that does not grow with the number of patterns.

use std::collections::{BTreeMap, HashMap};

use crate::Address;

/// A trie of name segments. Each value is filed under a pattern and a key that is unique to it.
pub struct PatternMap<T> {
    values: BTreeMap<u64, (Address, T)>,
    children: HashMap<String, PatternMap<T>>,
}

impl<T> Default for PatternMap<T> {
    fn default() -> Self {
        Self { values: BTreeMap::new(), children: HashMap::new() }
    }
}

impl<T> PatternMap<T> {
    pub fn insert(&mut self, pattern: &Address, key: u64, value: T) {
        let node =
            pattern.name.split('.').fold(self, |node, part| node.children.entry(part.into()).or_default());
        node.values.insert(key, (pattern.clone(), value));
    }

    pub fn remove(&mut self, pattern: &Address, key: u64) {
        self.remove_at(pattern.name.split('.'), key);
    }

    fn remove_at<'a>(&mut self, mut segments: impl Iterator<Item = &'a str>, key: u64) {
        let Some(segment) = segments.next() else { return drop(self.values.remove(&key)) };
        let Some(child) = self.children.get_mut(segment) else { return };
        child.remove_at(segments, key);
        if child.values.is_empty() && child.children.is_empty() {
            self.children.remove(segment);
        }
    }

    /// Calls `visit` with the value of each pattern that covers `address`.
    pub fn covering(&self, address: &Address, visit: &mut impl FnMut(&T)) {
        self.walk(address.name.split('.'), &mut |(pattern, value)| {
            if pattern.covers(address) {
                visit(value);
            }
        });
    }

    fn walk(&self, mut segments: std::str::Split<char>, visit: &mut impl FnMut(&(Address, T))) {
        self.children.get(">").into_iter().flat_map(|rest| rest.values.values()).for_each(&mut *visit);
        let Some(segment) = segments.next() else { return self.values.values().for_each(visit) };
        let names = [Some("*"), Some(segment).filter(|literal| !matches!(*literal, "*" | ">"))];
        for child in names.into_iter().flatten().filter_map(|name| self.children.get(name)) {
            child.walk(segments.clone(), visit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_each_covering_pattern_once() {
        let names = ["a", "a.b", "a.b.c", "a.*", "*.b", "*", ">", "a.>", "*.*.c", "b.>", "/topic/a.b"];
        let (all, mut map) = (names.map(|name| name.parse::<Address>().unwrap()), PatternMap::default());
        (0..all.len()).for_each(|at| map.insert(&all[at], at as u64, at));
        for address in &all {
            let mut found = Vec::new();
            map.covering(address, &mut |at| found.push(*at));
            found.sort();
            assert!((0..all.len()).filter(|at| all[*at].covers(address)).eq(found), "{address}");
        }
        (0..all.len()).for_each(|at| map.remove(&all[at], at as u64));
        assert!(map.children.is_empty());
    }
}
