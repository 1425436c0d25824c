//! Batches of sends, acknowledgements and metadata, and waiting for them.
//!
//! Java describes a batch as in `Batch.java`: its steps in one array, in big-endian order, and beside it
//! the arrays that hold the bodies of its sends.

use std::time::{Duration, UNIX_EPOCH};

use bytes::Buf;
use jni::JNIEnv;
use jni::objects::{JByteArray, JLongArray, JObject, JObjectArray};
use jni::sys::{jboolean, jint, jlong};
use rustc_hash::FxHashSet;
use stowlog::{Completion, Cursor, Destination, Error, Message, MessageId, Sent, Store, Transaction};

use crate::bridge::{Failure, Result, bytes, message_id, region};
use crate::handles::{self, Object, Owner};
use crate::listeners::Listener;

const SEND: u8 = 0;
const ACK: u8 = 1;
const PUT: u8 = 2;
const REMOVE: u8 = 3;

enum Step<'a> {
    Send(Destination, Message),
    Ack(Cursor, MessageId),
    Put(&'a [u8], &'a [u8]),
    Remove(&'a [u8]),
}

fn part<'a>(encoded: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = encoded.get_u32() as usize;
    encoded.split_off(..length).ok_or(Failure::Malformed("a step that is cut short"))
}

fn decode<'a>(
    env: &mut JNIEnv<'_>,
    mut encoded: &'a [u8],
    bodies: &JObjectArray<'_>,
) -> Result<Vec<Step<'a>>> {
    let (mut steps, mut sends, mut acknowledged) = (Vec::new(), 0, FxHashSet::default());
    while let Ok(kind) = encoded.try_get_u8() {
        match kind {
            SEND => {
                let destination = handles::destination(encoded.get_i64())?.1;
                let array = JByteArray::from(env.get_object_array_element(bodies, sends)?);
                let body = region(env, &env.auto_local(array), encoded.get_i32(), encoded.get_i32())?;
                let message = Message::new(body).with_priority(encoded.get_u8());
                let message = match encoded.get_i64() {
                    ..=0 => message,
                    due_ms => message.with_delivery_at(UNIX_EPOCH + Duration::from_millis(due_ms as u64)),
                };
                steps.push(Step::Send(destination, message));
                sends += 1;
            }
            ACK => {
                let (cursor, id) = (encoded.get_i64(), message_id([(); 3].map(|()| encoded.get_i64())));
                // The handle is gone if the subscription has ended since the acknowledgement.
                if acknowledged.insert((cursor, id)) {
                    steps.extend(handles::cursor(cursor).map(|(_, cursor)| Step::Ack(cursor, id)));
                }
            }
            PUT => steps.push(Step::Put(part(&mut encoded)?, part(&mut encoded)?)),
            REMOVE => steps.push(Step::Remove(part(&mut encoded)?)),
            _ => return Err(Failure::Malformed("an unknown step")),
        }
    }
    Ok(steps)
}

/// Submits the steps as one transaction, and waits for it to be sequenced.
///
/// ActiveMQ may expire or purge a message that an open transaction has acknowledged, and still expects
/// that to commit. So when the store refuses for that reason, the rest is submitted again.
fn submit<T>(
    store: &Store,
    mut steps: Vec<Step<'_>>,
    end: impl Fn(Transaction) -> Completion<T>,
) -> Result<Completion<T>> {
    loop {
        let mut transaction = store.transaction();
        let built = steps.iter().try_for_each(|step| match step {
            Step::Send(destination, message) => transaction.send(destination, message.clone()),
            Step::Ack(cursor, id) => transaction.ack_id(cursor, *id),
            Step::Put(key, value) => transaction.put_metadata(key, value),
            Step::Remove(key) => transaction.remove_metadata(key),
        });
        let submitted = built.and_then(|()| {
            let mut completion = end(transaction);
            completion.sequenced()?;
            Ok(completion)
        });
        let Err(Error::Gone(gone)) = submitted else { return Ok(submitted?) };
        let before = steps.len();
        steps.retain(|step| match step {
            Step::Ack(cursor, id) => !matches!(cursor.get(*id), Ok(None) | Err(Error::Deleted)),
            _ => true,
        });
        if steps.len() == before {
            return Err(Error::Gone(gone).into());
        }
    }
}

/// Writes three numbers to `ids` for each send that the store reports, and keeps the write for Java.
fn publish(
    env: &JNIEnv<'_>,
    owner: Owner,
    mut write: Completion<Vec<Sent>>,
    ids: &JLongArray<'_>,
) -> Result<jlong> {
    let parts = write.sequenced()?.iter().flat_map(|sent| sent.id.to_parts().map(u64::cast_signed));
    env.set_long_array_region(ids, 0, &parts.collect::<Vec<_>>())?;
    owner.add(Object::Write(write))
}

fn take_write(handle: jlong) -> Result<Completion<Vec<Sent>>> {
    match handles::take(handle) {
        Some(Object::Write(write)) => Ok(write),
        _ => Err(Failure::Closed),
    }
}

natives! {
    fn commit(
        env,
        store: jlong,
        steps: JByteArray<'_>,
        length: jint,
        bodies: JObjectArray<'_>,
        ids: JLongArray<'_>
    ) -> jlong {
        let ((owner, store), steps) = (handles::store(store)?, region(env, &steps, 0, length)?);
        let write = submit(&store, decode(env, &steps, &bodies)?, Transaction::commit)?;
        publish(env, owner, write, &ids)
    }

    fn prepare(
        env,
        store: jlong,
        steps: JByteArray<'_>,
        length: jint,
        bodies: JObjectArray<'_>,
        xid: JByteArray<'_>
    ) -> jlong {
        let ((owner, store), xid) = (handles::store(store)?, bytes(env, &xid)?);
        let steps = region(env, &steps, 0, length)?;
        let preparing = submit(&store, decode(env, &steps, &bodies)?, |all| all.prepare(&xid))?;
        owner.add(Object::Prepared(preparing.wait()?))
    }

    fn decide(env, prepared: jlong, commit: jboolean, ids: JLongArray<'_>) -> jlong {
        let (owner, transaction) = handles::prepared(prepared)?;
        let write = if commit == 0 { transaction.rollback() } else { transaction.commit() };
        publish(env, owner, write, &ids).inspect(|_| drop(handles::take(prepared)))
    }

    fn awaitDurable(_env, write: jlong) {
        Ok(take_write(write)?.wait().map(drop)?)
    }

    fn onDone(env, write: jlong, future: JObject<'_>) {
        let future = Listener::new(env, &future)?;
        take_write(write)?.on_done(move |outcome| future.tell(outcome.err().map(|e| e.to_string()).as_deref()));
        Ok(())
    }
}
