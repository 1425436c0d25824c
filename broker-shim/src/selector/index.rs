//! Finds the few selectors, among many, that may match a message.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use stowlog::Message;

use super::parse::{Condition, Expression, Field};

/// Selectors that require a header to have one of a few values are filed under hashes of those. A collision
/// only adds a candidate. Each selector is known by a number of the caller's.
#[derive(Default)]
pub struct SelectorIndex {
    by_hash: FxHashMap<u64, FxHashSet<u64>>,
    others: FxHashSet<u64>,
}

impl SelectorIndex {
    pub fn insert(&mut self, number: u64, condition: Option<&Condition>) {
        match condition.and_then(|condition| required(condition, &condition.expression)) {
            Some(hashes) => {
                hashes.into_iter().for_each(|hash| _ = self.by_hash.entry(hash).or_default().insert(number))
            }
            None => _ = self.others.insert(number),
        }
    }

    pub fn remove(&mut self, number: u64, condition: Option<&Condition>) {
        if self.others.remove(&number) && self.others.len() < self.others.capacity() / 8 {
            self.others.shrink_to_fit();
        }
        for hash in
            condition.and_then(|condition| required(condition, &condition.expression)).unwrap_or_default()
        {
            if self.by_hash.get_mut(&hash).is_some_and(|filed| filed.remove(&number) && filed.is_empty()) {
                self.by_hash.remove(&hash);
            }
        }
    }

    /// Visits each selector that matches, and perhaps others, at least once.
    pub fn candidates(&self, message: &Message, mut visit: impl FnMut(u64)) {
        self.others.iter().copied().for_each(&mut visit);
        for (name, value) in message.headers().take_while(|_| !self.by_hash.is_empty()) {
            let hashes = [
                Some(hash_of(name, value)),
                value.trim().parse().ok().map(|number| number_hash(name, number)),
            ];
            hashes
                .iter()
                .flatten()
                .filter_map(|hash| self.by_hash.get(hash))
                .flatten()
                .copied()
                .for_each(&mut visit);
        }
    }
}

fn hash_of(name: &str, value: impl Hash) -> u64 {
    FxBuildHasher.hash_one((name, value))
}

/// Adding zero makes -0 the same as 0.
fn number_hash(name: &str, number: f64) -> u64 {
    hash_of(name, (number + 0.0).to_bits())
}

/// Hashes of a header and a value, one of which a message must have for `expression` to be true.
fn required(condition: &Condition, expression: &Expression) -> Option<Vec<u64>> {
    let pair = |header: &Expression, value: &Expression| {
        let Expression::Field(Field::Header(number)) = header else { return None };
        let (name, _) = condition.headers.iter().find(|(_, numbered)| *numbered == number)?;
        match value {
            Expression::Text(text) => Some(hash_of(name, text.as_str())),
            Expression::Integer(number) => Some(number_hash(name, *number as f64)),
            Expression::Float(number) => Some(number_hash(name, *number)),
            _ => None,
        }
    };
    match expression {
        Expression::Equal(sides) => {
            Some(vec![pair(&sides[0], &sides[1]).or_else(|| pair(&sides[1], &sides[0]))?])
        }
        Expression::In(header, values) => values.iter().map(|value| pair(header, value)).collect(),
        Expression::Or(parts) => {
            Some(parts.iter().map(|part| required(condition, part)).collect::<Option<Vec<_>>>()?.concat())
        }
        Expression::And(parts) => parts.iter().find_map(|part| required(condition, part)),
        _ => None,
    }
}
