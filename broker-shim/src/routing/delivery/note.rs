//! What the broker keeps in a durable subscription's note: its topics, and on the next line its selector.

use std::fmt;

pub struct Note<'a> {
    /// In order, with commas between them.
    pub topics: &'a str,
    pub selector: Option<&'a str>,
}

impl<'a> Note<'a> {
    /// A subscription that was made through the library has no note, or one of its own.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (topics, selector) =
            text.split_once('\n').map_or((text, None), |(topics, selector)| (topics, Some(selector)));
        (!text.is_empty()).then_some(Self { topics, selector })
    }

    pub fn covers(&self, label: &str) -> bool {
        self.topics.split(',').any(|topic| topic == label)
    }
}

impl fmt::Display for Note<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.topics)?;
        self.selector.iter().try_for_each(|selector| write!(out, "\n{selector}"))
    }
}
