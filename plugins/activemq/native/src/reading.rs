//! Everything that Java lists comes through one kind of reader, a page of entries to each call.

use std::sync::{Arc, Mutex};

use jni::objects::{JByteArray, JLongArray};
use jni::sys::{jboolean, jbyteArray, jint, jlong};
use stowlog::{Address, Bytes, Error, Intent, Message, MessageId};

use crate::bridge::{Failure, Result, bytes, longs, to_java};
use crate::handles::{self, Object, Owner};

/// A page ends with the entry that takes it past this size.
const PAGE_BYTES: usize = 256 << 10;

/// The tags that are not priorities, as in `Entry.java`.
const TOPIC: i8 = 1;
const ACK: i8 = 2;

pub type Reader = Box<dyn Iterator<Item = stowlog::Result<Entry>> + Send>;

/// On a page, in big-endian order: `numbers`, `tag`, and then `label` and `body`, each after a 32-bit length.
#[derive(Default)]
pub struct Entry {
    numbers: [u64; 3],
    tag: i8,
    label: Vec<u8>,
    body: Bytes,
}

impl Entry {
    fn pair(label: impl Into<Vec<u8>>, body: impl Into<Bytes>) -> Self {
        Self { label: label.into(), body: body.into(), ..Self::default() }
    }

    fn message(id: MessageId, message: &Message) -> Self {
        Self {
            numbers: id.to_parts(),
            tag: message.priority().cast_signed(),
            ..Self::pair("", message.body().clone())
        }
    }

    fn address(address: &Address) -> Self {
        Self { tag: if address.is_topic() { TOPIC } else { 0 }, ..Self::pair(address.name(), "") }
    }

    fn intent(intent: Intent) -> Self {
        match intent {
            Intent::Send { destination, message } => {
                Self { body: message.body().clone(), ..Self::address(&destination) }
            }
            Intent::Ack { destination, subscription, id } => {
                let place = Self::address(&destination);
                Self { numbers: id.to_parts(), tag: place.tag | ACK, body: subscription.into(), ..place }
            }
        }
    }

    fn write(&self, page: &mut Vec<u8>) {
        self.numbers.iter().for_each(|number| page.extend_from_slice(&number.to_be_bytes()));
        page.push(self.tag.cast_unsigned());
        for part in [&self.label[..], &self.body[..]] {
            page.extend_from_slice(&(part.len() as u32).to_be_bytes());
            page.extend_from_slice(part);
        }
    }
}

fn add_reader(
    owner: Owner,
    entries: impl Iterator<Item = stowlog::Result<Entry>> + Send + 'static,
) -> Result<jlong> {
    owner.add(Object::Reader(Arc::new(Mutex::new(Box::new(entries)))))
}

natives! {
    fn read(env, reader: jlong, max_entries: jint) -> jbyteArray {
        let (reader, mut page) = (handles::reader(reader)?.1, Vec::new());
        let mut reader = reader.lock().map_err(|_| Failure::Closed)?;
        // The store has logged a damaged message. It is skipped, so that the others are delivered.
        let intact = reader.by_ref().filter(|entry| !matches!(entry, Err(Error::Damaged(_))));
        for entry in intact.take(max_entries.max(1) as usize) {
            match entry {
                Ok(entry) => entry.write(&mut page),
                Err(Error::Deleted) => break,
                Err(error) => return Err(error.into()),
            }
            if page.len() >= PAGE_BYTES {
                break;
            }
        }
        to_java(env, &page)
    }

    fn browse(env, cursor_or_topic: jlong, from: JLongArray<'_>, by_priority: jboolean) -> jlong {
        let (owner, browser) = match handles::cursor(cursor_or_topic) {
            Ok((owner, cursor)) => (owner, cursor.browse()),
            Err(_) => handles::topic(cursor_or_topic).map(|(owner, topic)| (owner, topic.browse()))?,
        };
        let from: [jlong; _] = longs(env, &from)?.try_into().map_err(|_| Failure::Malformed("no position"))?;
        let mut browser = if by_priority == 0 { browser.in_arrival_order() } else { browser };
        browser.seek_each_priority(from.map(jlong::cast_unsigned));
        add_reader(owner, browser.map(|stored| stored.map(|stored| Entry::message(stored.id(), &stored))))
    }

    fn delayed(_env, destination: jlong) -> jlong {
        let (owner, destination) = handles::destination(destination)?;
        let entry = |delayed: stowlog::Delayed| Entry::message(delayed.id, &delayed.message);
        add_reader(owner, destination.delayed().map(move |delayed| delayed.map(entry)))
    }

    fn destinations(_env, store: jlong) -> jlong {
        let (owner, store) = handles::store(store)?;
        let queues = store.queues().into_iter().map(|queue| Entry::address(&queue));
        let topics = store.topics().into_iter().map(|topic| Entry::address(&topic));
        add_reader(owner, queues.chain(topics).map(Ok))
    }

    fn subscriptions(_env, topic: jlong) -> jlong {
        let (owner, topic) = handles::topic(topic)?;
        let cursors = topic.subscriptions().into_iter();
        add_reader(owner, cursors.map(|cursor| Ok(Entry::pair(cursor.name(), cursor.note().to_owned()))))
    }

    fn metadata(env, store: jlong, prefix: JByteArray<'_>) -> jlong {
        let (owner, store) = handles::store(store)?;
        let pairs = store.metadata_with_prefix(bytes(env, &prefix)?);
        add_reader(owner, pairs.map(|pair| pair.map(|(key, value)| Entry::pair(key, value))))
    }

    fn inDoubt(_env, store: jlong) -> jlong {
        let (owner, store) = handles::store(store)?;
        let entries = store.in_doubt()?.into_iter().map(|prepared| {
            let entry = Entry::pair("", prepared.xid().to_vec());
            Ok(Entry { numbers: [owner.add(Object::Prepared(prepared))?.cast_unsigned(), 0, 0], ..entry })
        });
        add_reader(owner, entries.collect::<Result<Vec<_>>>()?.into_iter().map(Ok))
    }

    fn intents(_env, prepared: jlong) -> jlong {
        let (owner, prepared) = handles::prepared(prepared)?;
        add_reader(owner, prepared.intents().map(|intent| intent.map(Entry::intent)))
    }
}
