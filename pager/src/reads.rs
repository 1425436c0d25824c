//! Reads in the background, and keeps what it read for whoever wants it next.
//!
//! The oldest extent goes first. Readers stream, so that is the one least likely to be wanted, and a
//! slow reader, who adds little, can push out little of a fast one's.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Poll, Waker};

use bytes::Bytes;
use stowlog_disk::sync::Mutex;
use stowlog_disk::{
    Buffer, Disk, Event, File, Notifier, Request, Ring, Runtime, SlabPool, Step, Worker, slice_ahead,
};

const READS_IN_FLIGHT: usize = 32;
/// Reading through a gap this short costs less than another request.
const MAX_GAP_BYTES: u32 = 16 << 10;

/// Opens a file to be read, and keeps its contents from being replaced for as long as it is held.
pub type Source = Arc<dyn Fn() -> io::Result<File> + Send + Sync>;

/// A range of bytes in a numbered file that never changes them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// The number of the file, which is never given to other contents.
    pub file: u64,
    /// The offsets in it.
    pub range: Range<u32>,
}

/// Whole blocks of a file, read or being read.
pub struct Extent {
    span: Span,
    done: Event,
    bytes: OnceLock<Result<Bytes, Arc<io::Error>>>,
}

impl Extent {
    /// Whether `span` lies within this extent.
    pub fn covers(&self, span: &Span) -> bool {
        self.span.file == span.file
            && self.span.range.start <= span.range.start
            && span.range.end <= self.span.range.end
    }

    /// The bytes of `span`, which it must cover, if the read has ended.
    pub fn get(&self, span: &Span) -> Option<Result<Bytes, Arc<io::Error>>> {
        let start = (span.range.start - self.span.range.start) as usize;
        let slice = |bytes: &Bytes| slice_ahead(bytes, start..start + span.range.len());
        self.bytes.get().map(|result| result.as_ref().map(slice).map_err(Arc::clone))
    }

    /// Ready once the read has ended.
    pub fn poll(&self, waker: &Waker) -> Poll<()> {
        self.done.poll(waker)
    }

    fn finish(&self, result: io::Result<Buffer>) {
        self.bytes.get_or_init(|| result.map(Buffer::freeze).map_err(Arc::new));
        self.done.set();
    }
}

#[derive(Default)]
struct State {
    by_place: BTreeMap<(u64, u32), Arc<Extent>>,
    by_age: VecDeque<Arc<Extent>>,
    bytes: usize,
    /// An extent that nobody holds by its turn is not read.
    queued: VecDeque<(Weak<Extent>, Source)>,
    closed: bool,
}

/// A bounded cache of extents, with the worker that fills it.
pub struct ReadCache {
    state: Arc<Mutex<State>>,
    notifier: Notifier,
    worker: Mutex<Option<Worker>>,
    capacity_bytes: usize,
    max_extent_bytes: u32,
    block_bytes: u32,
}

impl ReadCache {
    /// Starts the worker.
    pub fn start(
        disk: &Disk,
        runtime: &Runtime,
        capacity_bytes: usize,
        slab_bytes: usize,
    ) -> io::Result<Self> {
        let (state, notifier) = (Arc::new(Mutex::<State>::default()), Notifier::default());
        let mut reader = Reader {
            state: state.clone(),
            ring: disk.ring(READS_IN_FLIGHT)?,
            slabs: SlabPool::new(slab_bytes, capacity_bytes.div_ceil(slab_bytes)),
            slab: Buffer::default(),
            in_flight: BTreeMap::new(),
            next_token: 0,
        };
        let worker = Mutex::new(Some(runtime.spawn("stowlog-reader", &notifier, move || reader.step())?));
        let block_bytes = stowlog_disk::BLOCK_BYTES as u32;
        let max_extent_bytes = (slab_bytes as u32 / 4).max(block_bytes);
        Ok(Self { state, notifier, worker, capacity_bytes, max_extent_bytes, block_bytes })
    }

    /// The most that the cache holds.
    pub fn capacity_bytes(&self) -> usize {
        self.capacity_bytes
    }

    /// An extent that covers `span`, unless there is none or its read has failed.
    pub fn find(&self, span: &Span) -> Option<Arc<Extent>> {
        let state = self.state.lock();
        let (_, extent) = state.by_place.range(..=(span.file, span.range.start)).next_back()?;
        (extent.covers(span) && !matches!(extent.bytes.get(), Some(Err(_)))).then(|| extent.clone())
    }

    /// Adds `span` to a list of reads, in whole blocks: as part of the last where that is close before
    /// it, or else on its own. Returns how many bytes that adds.
    pub fn plan(&self, reads: &mut Vec<Span>, span: &Span) -> usize {
        let start = span.range.start - span.range.start % self.block_bytes;
        let end = span.range.end.next_multiple_of(self.block_bytes);
        if let Some(Span { range, .. }) = reads.last_mut().filter(|last| last.file == span.file)
            && (range.start..=range.end.saturating_add(MAX_GAP_BYTES)).contains(&start)
            && (end <= range.end || end - range.start <= self.max_extent_bytes)
        {
            let added = end.saturating_sub(range.end);
            range.end += added;
            return added as usize;
        }
        reads.push(Span { file: span.file, range: start..end });
        (end - start) as usize
    }

    /// Starts a [planned](Self::plan) read that only the caller will see.
    pub fn read(&self, span: Span, source: Source) -> Arc<Extent> {
        let extent = Arc::new(Extent { span, done: Event::default(), bytes: OnceLock::new() });
        let mut state = self.state.lock();
        if state.closed {
            extent.finish(Err(io::Error::other("the store is closed")));
        } else {
            state.queued.push_back((Arc::downgrade(&extent), source));
            self.notifier.notify();
        }
        extent
    }

    /// Starts a [planned](Self::plan) read, and keeps it for others to [find](Self::find).
    pub fn read_ahead(&self, span: Span, source: Source) -> Arc<Extent> {
        let extent = self.read(span, source);
        if extent.span.range.len() > self.capacity_bytes / 2 {
            return extent;
        }
        let mut state = self.state.lock();
        state.bytes += extent.span.range.len();
        state.by_place.insert((extent.span.file, extent.span.range.start), extent.clone());
        state.by_age.push_back(extent.clone());
        while state.bytes > self.capacity_bytes {
            let oldest = state.by_age.pop_front().expect("the bytes belong to extents");
            let place = (oldest.span.file, oldest.span.range.start);
            state.bytes -= oldest.span.range.len();
            if state.by_place.get(&place).is_some_and(|listed| Arc::ptr_eq(listed, &oldest)) {
                state.by_place.remove(&place);
            }
        }
        extent
    }

    /// Finishes the reads that have been asked for, and ends the worker.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.notifier.notify();
        let worker = self.worker.lock().take();
        worker.into_iter().for_each(Worker::join);
    }
}

impl Drop for ReadCache {
    fn drop(&mut self) {
        self.close();
    }
}

struct Reader {
    state: Arc<Mutex<State>>,
    ring: Ring,
    /// Buffers are cut from slabs in the order that they are evicted in, so memory never fragments.
    slabs: SlabPool,
    slab: Buffer,
    in_flight: BTreeMap<u64, (Arc<Extent>, Source)>,
    next_token: u64,
}

impl Reader {
    fn step(&mut self) -> Step {
        while self.ring.room() > 0 {
            let mut state = self.state.lock();
            let Some((extent, source)) = state.queued.pop_front() else {
                if self.in_flight.is_empty() {
                    return if state.closed { Step::Done } else { Step::Idle };
                }
                break;
            };
            drop(state);
            if let Some(extent) = extent.upgrade() {
                self.begin(extent, source);
            }
        }
        let mut next = self.ring.wait();
        while let Some(done) = next {
            let (extent, _source) = self.in_flight.remove(&done.token).expect("each read ends once");
            extent.finish(done.result.map(|buffer| buffer.expect("a read returns its buffer")));
            next = self.ring.poll();
        }
        Step::Again
    }

    fn begin(&mut self, extent: Arc<Extent>, source: Source) {
        let file = match source() {
            Ok(file) => file,
            Err(error) => return extent.finish(Err(error)),
        };
        let bytes = extent.span.range.len();
        let buffer = if bytes > self.slabs.slab_bytes() / 2 {
            Buffer::zeroed(bytes)
        } else {
            if self.slab.len() < bytes {
                self.slab = self.slabs.take();
            }
            self.slab.split_to(bytes)
        };
        self.next_token += 1;
        self.ring
            .push(self.next_token, Request::Read { file, offset: extent.span.range.start.into(), buffer });
        self.in_flight.insert(self.next_token, (extent, source));
    }
}
