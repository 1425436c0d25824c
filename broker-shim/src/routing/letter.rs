//! A message as it was sent, and the copies that are made of it.

use ring::digest::{SHA256, digest};
use stowlog::Message;

use super::TOPIC_HEADER;
use super::registry::Place;
use crate::Address;

#[derive(Clone)]
pub struct Letter<'a> {
    pub message: Message,
    pub duplicate_key: Option<&'a str>,
    pub is_delayed: bool,
}

impl From<Message> for Letter<'_> {
    fn from(message: Message) -> Self {
        Self { message, duplicate_key: None, is_delayed: false }
    }
}

impl Letter<'_> {
    /// The message as `place` keeps it. A place that collects from topics must remember which one it was
    /// sent to, and must not take one topic's duplicate or last-value key for another's.
    pub fn copy_for(self, place: &Place, sent_to: &Address) -> Message {
        let Self { mut message, duplicate_key, .. } = self;
        let topic = (place.address != *sent_to).then(|| sent_to.to_string());
        if let Some(key) = duplicate_key {
            let scoped = topic.as_ref().map(|topic| scoped_key(topic, key));
            message = message.with_duplicate_key(scoped.as_deref().unwrap_or(key));
        }
        let Some(topic) = topic else { return message };
        if let Some(key) = message.last_value_key().map(|key| scoped_key(&topic, key)) {
            message = message.with_last_value_key(&key);
        }
        message.with_header(TOPIC_HEADER, &topic)
    }
}

/// A key of fixed length that stands for `key` within `scope` alone.
pub fn scoped_key(scope: &str, key: &str) -> String {
    let hash = digest(&SHA256, format!("{scope}\n{key}").as_bytes());
    hex::encode(&hash.as_ref()[..16])
}
