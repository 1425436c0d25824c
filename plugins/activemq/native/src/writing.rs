//! Batches of sends, acknowledgements and metadata, and waiting for them.
//!
//! Java describes a batch as in `Batch.java`: five numbers for each step, and beside them the byte
//! arrays that the steps take in turn.

use std::time::{Duration, UNIX_EPOCH};

use jni::JNIEnv;
use jni::objects::{JByteArray, JLongArray, JObject, JObjectArray};
use jni::sys::{jboolean, jint, jlong};
use rustc_hash::FxHashSet;
use stowlog::{Completion, Cursor, Destination, Error, Message, MessageId, Sent, Store, Transaction};

use crate::bridge::{Failure, Result, bytes, longs, message_id};
use crate::handles::{self, Object, Owner};
use crate::listeners::Listener;

const STEP_NUMBERS: usize = 5;
const SEND: jlong = 0;
const ACK: jlong = 1;
const PUT: jlong = 2;
const REMOVE: jlong = 3;

enum Step {
    Send(Destination, Message),
    Ack(Cursor, MessageId),
    Put(Vec<u8>, Vec<u8>),
    Remove(Vec<u8>),
}

fn decode(
    env: &mut JNIEnv<'_>,
    numbers: &JLongArray<'_>,
    count: jint,
    data: &JObjectArray<'_>,
) -> Result<Vec<Step>> {
    let (numbers, mut index, mut acknowledged) = (longs(env, numbers)?, -1, FxHashSet::default());
    let mut next_bytes = || -> Result<Vec<u8>> {
        index += 1;
        let array = JByteArray::from(env.get_object_array_element(data, index)?);
        bytes(env, &env.auto_local(array))
    };
    let mut steps = Vec::with_capacity(numbers.len() / STEP_NUMBERS);
    for step in numbers.as_chunks::<STEP_NUMBERS>().0.iter().take(count as usize) {
        match *step {
            [SEND, destination, length, priority, due_ms] => {
                let mut body = next_bytes()?;
                body.truncate(length as usize);
                let mut message = Message::new(body).with_priority(priority as u8);
                if due_ms > 0 {
                    message = message.with_delivery_at(UNIX_EPOCH + Duration::from_millis(due_ms as u64));
                }
                steps.push(Step::Send(handles::destination(destination)?.1, message));
            }
            [ACK, cursor, id @ ..] if acknowledged.insert((cursor, id)) => {
                // The handle is gone if the subscription has ended since the acknowledgement.
                steps.extend(handles::cursor(cursor).map(|(_, cursor)| Step::Ack(cursor, message_id(id))));
            }
            [ACK, ..] => {}
            [PUT, ..] => steps.push(Step::Put(next_bytes()?, next_bytes()?)),
            [REMOVE, ..] => steps.push(Step::Remove(next_bytes()?)),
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
    mut steps: Vec<Step>,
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
        steps: JLongArray<'_>,
        count: jint,
        data: JObjectArray<'_>,
        ids: JLongArray<'_>
    ) -> jlong {
        let (owner, store) = handles::store(store)?;
        let write = submit(&store, decode(env, &steps, count, &data)?, Transaction::commit)?;
        publish(env, owner, write, &ids)
    }

    fn prepare(
        env,
        store: jlong,
        steps: JLongArray<'_>,
        count: jint,
        data: JObjectArray<'_>,
        xid: JByteArray<'_>
    ) -> jlong {
        let ((owner, store), xid) = (handles::store(store)?, bytes(env, &xid)?);
        let preparing = submit(&store, decode(env, &steps, count, &data)?, |all| all.prepare(&xid))?;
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
