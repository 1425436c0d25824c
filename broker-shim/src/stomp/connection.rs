//! One client's connection, from its login to its close. It is a single task, which in each round
//! reads many frames, collects what the store has finished, and answers with one write.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, Sleep, sleep_until, timeout, timeout_at};

use super::commands;
use super::decode::Decoder;
use super::encode::Version;
use super::error::ProtocolError;
use super::heartbeat::Heartbeat;
use super::login::{self, LoggedIn};
use super::replies::{Failure, Replies};
use crate::routing::{RequestError, Session};
use crate::shared::Shared;
use crate::socket::{Filled, Input, Output, Socket};
use crate::traffic::Meter;

/// Rounds before other connections on this thread get a turn.
const ROUNDS_PER_POLL: usize = 4;
/// How long a client has to read its last frames.
const CLOSE_TIME: Duration = Duration::from_secs(2);
/// How long a large frame waits for socket memory.
const MAX_MEMORY_WAIT: Duration = Duration::from_secs(60);

enum Ending {
    /// The client said DISCONNECT, or the broker is stopping.
    Orderly,
    /// The client has closed its side, or cannot be written to.
    Gone,
    Failed(Failure),
}

impl<T: Into<Failure>> From<T> for Ending {
    fn from(failure: T) -> Self {
        Ending::Failed(failure.into())
    }
}

/// Serves one client until it goes or the broker stops. It must log in by `deadline`.
pub async fn serve(shared: &Shared, mut socket: Box<dyn Socket>, deadline: Instant) {
    let mut input = Input::new(shared.budget.clone(), shared.hub.limits.frame as usize);
    let logging_in = timeout_at(deadline, async {
        match login::read_connect(&mut socket, &mut input).await? {
            Some(connect) => connect.admit(shared).await.map(Some),
            None => Ok(None),
        }
    });
    let logged_in = tokio::select! {
        logged_in = logging_in => logged_in.unwrap_or(Err(ProtocolError::Other("the time to log in has run out"))),
        () = shared.stopping() => return,
    };
    let last_frame = match logged_in {
        Ok(None) => return,
        Ok(Some(logged_in)) => Connection::new(shared, &mut socket, input, logged_in).run().await,
        Err(error) => {
            input.discard();
            Some(error_frame(error.into(), Version::V1_0))
        }
    };
    if let Some(last_frame) = last_frame {
        let _ = timeout(CLOSE_TIME, hang_up(&mut socket, &last_frame)).await;
    }
}

fn error_frame(Failure { error, receipt }: Failure, version: Version) -> Vec<u8> {
    tracing::warn!(reason = ?error.to_string(), "closing a connection");
    let mut bytes = Vec::new();
    error.write_to(&mut bytes, version, receipt.as_deref());
    bytes
}

/// Reads on until the client closes, since closing with bytes unread would reset the connection
/// and could destroy the last frames.
async fn hang_up(socket: &mut Box<dyn Socket>, last_frame: &[u8]) -> io::Result<u64> {
    socket.write_all(last_frame).await?;
    socket.shutdown().await?;
    tokio::io::copy(socket, &mut tokio::io::sink()).await
}

struct Connection<'a> {
    shared: &'a Shared,
    socket: &'a mut dyn Socket,
    input: Input,
    decoder: Decoder,
    session: Session,
    replies: Replies,
    meter: Meter<'a>,
    heartbeat: Heartbeat,
    /// Whether the broker is holding off reading, so that missing heart-beats do not count.
    is_paused: bool,
    short_of_memory_since: Option<Instant>,
}

impl<'a> Connection<'a> {
    fn new(shared: &'a Shared, socket: &'a mut dyn Socket, input: Input, logged_in: LoggedIn) -> Self {
        let (LoggedIn { session, version, heartbeat, reply }, limits) = (logged_in, &shared.hub.limits);
        let decoder = Decoder::new(version, limits.headers as usize, limits.frame as usize);
        let mut replies = Replies::new(version, Output::new(shared.budget.clone()));
        replies.output.buffer().extend(reply);
        Self {
            shared,
            socket,
            input,
            decoder,
            session,
            replies,
            meter: Meter::new(&shared.traffic),
            heartbeat,
            is_paused: false,
            short_of_memory_since: None,
        }
    }

    /// Returns the bytes to end with, if the client can still be written to.
    async fn run(mut self) -> Option<Vec<u8>> {
        let mut timer = pin!(sleep_until(Instant::now()));
        let stopping = self.shared.stopping();
        // More frames may have come along with the CONNECT.
        let ending = match self.take_frames() {
            Err(ending) => ending,
            Ok(()) => tokio::select! {
                biased;
                () = stopping => Ending::Orderly,
                ending = poll_fn(|context| match self.poll(context, timer.as_mut()) {
                    Ok(()) => Poll::Pending,
                    Err(ending) => Poll::Ready(ending),
                }) => ending,
            },
        };
        self.close(ending).await
    }

    /// Does what can be done, and arranges to be woken when there is more.
    fn poll(&mut self, context: &mut Context, mut timer: Pin<&mut Sleep>) -> Result<(), Ending> {
        let (mut is_busy, mut rounds) = (true, 0);
        while is_busy && rounds < ROUNDS_PER_POLL {
            let finished = self.session.writes.finished();
            is_busy = self.read(context)?;
            let _ = self.replies.poll_confirm(&mut self.session, context)?;
            self.replies.deliver(&mut self.session, &mut self.meter, context)?;
            is_busy |= self.write(context)? || self.session.writes.finished() != finished;
            self.meter.publish(self.session.writes.finished());
            rounds += 1;
        }
        self.input.shrink();
        self.replies.shrink();
        if let Some(due) = self.check_timers(Instant::now())? {
            if timer.is_elapsed() || due < timer.deadline() {
                timer.as_mut().reset(due);
            }
            is_busy |= timer.poll(context).is_ready();
        }
        if is_busy {
            crate::yield_now(context);
        }
        Ok(())
    }

    fn read(&mut self, context: &mut Context) -> Result<bool, Ending> {
        let was_paused = self.is_paused;
        self.is_paused = self.replies.is_backed_up() || self.session.poll_room(context).is_pending();
        let filled = match self.is_paused {
            true => Filled::Nothing,
            false => self.input.fill(self.socket, context).map_err(|_| Ending::Gone)?,
        };
        if was_paused || filled != Filled::Nothing {
            self.heartbeat.incoming.last = Instant::now();
        }
        let since = self.short_of_memory_since.unwrap_or(self.heartbeat.incoming.last);
        self.short_of_memory_since = (filled == Filled::NoMemory).then_some(since);
        match filled {
            Filled::Nothing | Filled::NoMemory => return Ok(false),
            Filled::End => return Err(Ending::Gone),
            Filled::More => self.take_frames()?,
        }
        // Waiting on this thread is quickest, and holds up nobody when there is no other client.
        let can_block = self.shared.connections() == 1 && self.heartbeat.next_beat().is_none();
        if can_block && self.replies.owes_receipts() && self.replies.output.is_empty() {
            self.session
                .writes
                .finish_lone_write()
                .map_err(|error| self.replies.fail(&self.session, error))?;
        }
        Ok(true)
    }

    fn take_frames(&mut self) -> Result<(), Ending> {
        let Self { input, decoder, session, replies, meter, .. } = self;
        input.consume(|bytes, own_body| {
            while let Some(frame) = decoder.decode(bytes)? {
                let (receipt, first_write) = (frame.header("receipt"), session.writes.started());
                let rejection = match commands::run(session, replies.version, &frame, own_body) {
                    Ok(()) => None,
                    // The connection stays open: closing it would redeliver the request, whose reply would fail again.
                    Err(error @ ProtocolError::Refused(RequestError::TemporaryGone(_))) => {
                        Some(Box::new(error))
                    }
                    Err(error) => return Err(Failure { error, receipt: receipt.map(Into::into) }.into()),
                };
                meter.count_request(frame.command, first_write..session.writes.started());
                if let Some(id) = receipt {
                    replies.owe_receipt(id, first_write..session.writes.started(), rejection);
                }
                if frame.command == "DISCONNECT" {
                    return Err(Ending::Orderly);
                }
            }
            Ok(decoder.expected_bytes())
        })
    }

    fn write(&mut self, context: &mut Context) -> Result<bool, Ending> {
        let has_written = self.replies.output.write(self.socket, context).map_err(|_| Ending::Gone)?;
        if has_written {
            self.heartbeat.outgoing.last = Instant::now();
            self.replies.settle_written(&mut self.session)?;
        }
        Ok(has_written)
    }

    /// Acts on whatever time has made due, and says when the next thing will be.
    fn check_timers(&mut self, now: Instant) -> Result<Option<Instant>, Ending> {
        let (output, budget) = (&mut self.replies.output, &self.shared.budget);
        let silence = self.heartbeat.deadline().filter(|_| !self.is_paused);
        if silence.is_some_and(|deadline| deadline <= now) {
            return Err(ProtocolError::Other("the client's heart-beats have stopped").into());
        }
        let beat = self.heartbeat.next_beat().filter(|_| output.is_empty());
        if beat.is_some_and(|due| due <= now) {
            output.buffer().push(b'\n');
        }
        if self.short_of_memory_since.is_some_and(|since| since + MAX_MEMORY_WAIT <= now) {
            return Err(ProtocolError::Other("the broker's socket memory is all in use").into());
        }
        let is_held_back = output.is_held_back() && self.session.wants_room();
        let needs_memory = self.short_of_memory_since.is_some();
        let retry = (needs_memory || is_held_back).then(|| budget.wait(now));
        let Ok(output_review) = output.reservation.review(now, false) else {
            tracing::warn!("dropping a client that does not read, since others need its memory");
            return Err(Ending::Gone);
        };
        let input_review = (self
            .input
            .reservation
            .review(now, needs_memory || self.is_paused && !output.is_full()))
        .map_err(|_| ProtocolError::Other("a frame was left unfinished while others needed its memory"))?;
        Ok([silence, beat, retry, output_review, input_review].into_iter().flatten().min())
    }

    /// Releases what the client held, and only then sends its last receipts.
    async fn close(mut self, mut ending: Ending) -> Option<Vec<u8>> {
        self.input.discard();
        if matches!(ending, Ending::Gone) {
            self.replies.give_back_unwritten();
        }
        self.session.close();
        if let Err(failure) = poll_fn(|context| self.replies.poll_confirm(&mut self.session, context)).await {
            ending = failure.into();
        }
        let flushing = poll_fn(|context| {
            self.write(context)?;
            self.replies.shrink();
            if self.replies.output.is_empty() { Poll::Ready(Ok::<_, Ending>(())) } else { Poll::Pending }
        });
        let patience = if matches!(ending, Ending::Gone) { Duration::ZERO } else { CLOSE_TIME };
        let is_flushed = matches!(timeout(patience, flushing).await, Ok(Ok(())));
        match ending {
            Ending::Failed(failure) => {
                Some(error_frame(failure, self.replies.version)).filter(|_| is_flushed)
            }
            Ending::Orderly => is_flushed.then(Vec::new),
            Ending::Gone => None,
        }
    }
}
