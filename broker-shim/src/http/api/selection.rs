//! The messages that a request is about.

use serde::Deserialize;
use stowlog::{Cursor, Error, MessageId, Stored};

use crate::http::caller::Caller;
use crate::http::problem::Problem;
use crate::routing::{self, RequestError};
use crate::selector::Selector;

/// An unknown key is refused, because ignoring a misspelt filter would select too many messages.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    destination: String,
    subscriber: Option<String>,
    selector: Option<String>,
    ids: Option<Vec<String>>,
}

pub struct Selected {
    pub cursor: Cursor,
    selector: Option<Selector>,
    ids: Option<Vec<MessageId>>,
}

impl Selection {
    pub fn resolve(&self, caller: &Caller) -> Result<Selected, Problem> {
        let ids = self.ids.as_ref().map(|ids| ids.iter().map(|id| id.parse()).collect::<Result<Vec<_>, _>>());
        let mut ids = ids.transpose()?;
        ids.iter_mut().for_each(|ids| {
            ids.sort_unstable();
            ids.dedup();
        });
        Ok(Selected {
            cursor: cursor(caller, &self.destination, self.subscriber.as_deref())?,
            selector: selector(self.selector.as_deref())?,
            ids,
        })
    }
}

impl Selected {
    pub fn is_everything(&self) -> bool {
        self.selector.is_none() && self.ids.is_none()
    }

    /// Each selected message that is there now, in the order that they arrived.
    pub fn messages(&self) -> impl Iterator<Item = Result<Stored, Error>> {
        let by_id = self.ids.iter().flatten().filter_map(|&id| self.cursor.get(id).transpose());
        let all = self.ids.is_none().then(|| self.cursor.browse().in_arrival_order());
        by_id.chain(all.into_iter().flatten()).filter(|found| match (found, &self.selector) {
            (Ok(message), Some(selector)) => selector.matches(message),
            // A damaged message has no readable headers, so it matches no selector.
            (Err(Error::Damaged(_)), Some(_)) => false,
            _ => true,
        })
    }
}

/// A queue's cursor, or that of one durable subscriber to a topic.
pub fn cursor(caller: &Caller, destination: &str, subscriber: Option<&str>) -> Result<Cursor, Problem> {
    match (&caller.place(destination)?.handle, subscriber) {
        (routing::Handle::Queue(queue), None) => Ok(queue.cursor().clone()),
        (routing::Handle::Queue(_), Some(_)) => Err(Problem::invalid("a queue has no subscribers")),
        (routing::Handle::Topic(_), None) => Err(Problem::invalid("name one of the topic's subscribers")),
        (routing::Handle::Topic(topic), Some(name)) => {
            topic.subscription(name).ok_or_else(|| Problem::unknown("subscriber", name))
        }
    }
}

pub fn selector(text: Option<&str>) -> Result<Option<Selector>, Problem> {
    Ok(text.map(Selector::parse).transpose().map_err(RequestError::from)?)
}
