//! `LIKE` patterns, matched in one pass over the text whatever the pattern.

use std::collections::BTreeMap;

/// An automaton with one bit for each state: bit N is set when N characters of the pattern have matched.
#[derive(Debug, Default)]
pub struct Like {
    /// For each literal character, the states that it may enter.
    entered_by: BTreeMap<char, u128>,
    /// The states entered by `_`.
    entered_by_any: u128,
    /// The states followed by `%`, which any character leaves set.
    looping: u128,
    accepting: u128,
}

impl Like {
    pub fn new(pattern: &str, escape: Option<char>) -> Result<Self, &'static str> {
        let (mut like, mut characters) = (Like { accepting: 1, ..Like::default() }, pattern.chars());
        while let Some(character) = characters.next() {
            let is_escape = Some(character) == escape;
            if character == '%' && !is_escape {
                like.looping |= like.accepting;
                continue;
            }
            like.accepting = like.accepting.checked_mul(2).ok_or("a LIKE pattern has over 127 characters")?;
            let states = match character {
                _ if is_escape => {
                    let escaped = characters.next().ok_or("a LIKE pattern ends with its escape character")?;
                    like.entered_by.entry(escaped).or_default()
                }
                '_' => &mut like.entered_by_any,
                _ => like.entered_by.entry(character).or_default(),
            };
            *states |= like.accepting;
        }
        Ok(like)
    }

    /// Whether a match may read all of a text, and not just as many characters as the pattern has.
    pub fn searches(&self) -> bool {
        self.looping & !self.accepting != 0
    }

    pub fn matches(&self, text: &str) -> bool {
        let mut states = 1;
        for character in text.chars() {
            if states == 0 || states & self.accepting & self.looping != 0 {
                break;
            }
            let enterable = self.entered_by_any | self.entered_by.get(&character).unwrap_or(&0);
            states = (states << 1) & enterable | states & self.looping;
        }
        states & self.accepting != 0
    }
}

#[cfg(test)]
mod tests {
    use super::Like;

    fn by_backtracking(pattern: &[u8], text: &[u8]) -> bool {
        match pattern {
            [] => text.is_empty(),
            [b'%', rest @ ..] => (0..=text.len()).any(|skip| by_backtracking(rest, &text[skip..])),
            [first, rest @ ..] => {
                text.first().is_some_and(|character| *first == b'_' || first == character)
                    && by_backtracking(rest, &text[1..])
            }
        }
    }

    #[test]
    fn it_agrees_with_backtracking() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |characters: &str| -> String {
            (0..random.usize(..7))
                .map(|_| characters.as_bytes()[random.usize(..characters.len())] as char)
                .collect()
        };
        for _ in 0..5000 {
            let (pattern, text) = (word("ab%_"), word("ab"));
            let expected = by_backtracking(pattern.as_bytes(), text.as_bytes());
            assert_eq!(Like::new(&pattern, None).unwrap().matches(&text), expected, "{pattern} {text}");
        }
    }
}
