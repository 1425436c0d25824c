//! Opening, closing and measuring a store.

use std::time::Duration;

use jni::objects::{JLongArray, JObject, JString};
use jni::sys::{jboolean, jbyteArray, jlong};
use stowlog::{Error, Options};

use crate::bridge::{text, to_java};
use crate::handles;
use crate::listeners::Listener;

/// A broker that was killed gives up ActiveMQ's lock a moment before the store's.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

natives! {
    fn open(env, directory: JString<'_>, memory_bytes: jlong, disk_bytes: jlong, read_only: jboolean) -> jlong {
        let directory = text(env, &directory)?;
        let options = Options::new().memory(memory_bytes.max(0).cast_unsigned()).read_only(read_only != 0);
        let options = if disk_bytes > 0 { options.max_disk(disk_bytes.cast_unsigned()) } else { options };
        Ok(handles::add_store(options.lock_timeout(LOCK_PATIENCE).open(&directory)?))
    }

    fn close(_env, store: jlong) {
        let (owner, store) = handles::store(store)?;
        owner.release_all();
        Ok(store.close()?)
    }

    fn release(_env, handle: jlong) {
        drop(handles::take(handle));
        Ok(())
    }

    fn hasFailed(_env, store: jlong) -> jboolean {
        let health = handles::store(store).map(|(_, store)| store.health());
        Ok((!matches!(health, Ok(Ok(()) | Err(Error::Closed)) | Err(_))).into())
    }

    fn onStop(env, store: jlong, listener: JObject<'_>) {
        let listener = Listener::new(env, &listener)?;
        handles::store(store)?.1.on_stop(move |cause| listener.tell(Some(&cause.to_string())));
        Ok(())
    }

    fn flush(_env, store: jlong) {
        Ok(handles::store(store)?.1.flush().wait()?)
    }

    fn compact(_env, store: jlong) {
        Ok(handles::store(store)?.1.compact().wait()?)
    }

    fn ioPath(env, store: jlong) -> jbyteArray {
        to_java(env, handles::store(store)?.1.io_path().as_bytes())
    }

    fn storeStats(env, store: jlong, out: JLongArray<'_>) {
        let stats = handles::store(store)?.1.stats();
        let figures = [stats.journal_bytes + stats.index_bytes, stats.live_bytes, stats.damaged_messages];
        Ok(env.set_long_array_region(&out, 0, &figures.map(u64::cast_signed))?)
    }
}
