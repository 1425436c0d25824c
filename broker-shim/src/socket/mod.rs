//! Socket buffers whose memory is bounded for all connections together.
//!
//! A connection borrows a large buffer from its thread while it runs. When it goes to sleep it keeps
//! only the bytes that are left, so an idle one holds nothing.

mod budget;
mod input;
mod output;

use std::cell::RefCell;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) use budget::Budget;
pub(crate) use input::{Filled, Input};
pub(crate) use output::Output;

/// What a connection may keep in each direction without drawing on the budget.
pub(crate) const ALLOWANCE_BYTES: usize = 8 << 10;
/// The pause after a failure to accept, which usually means that file descriptors have run out.
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const WORKING_BYTES: usize = 128 << 10;
const MAX_SPARES: usize = 2;

/// TCP, TLS or a pipe within the process.
pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

thread_local! {
    static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Moves the bytes to a buffer of the working size.
fn borrow_buffer(bytes: &mut Vec<u8>) {
    if bytes.capacity() < WORKING_BYTES {
        let mut wide = SPARES.with_borrow_mut(Vec::pop).unwrap_or_else(|| Vec::with_capacity(WORKING_BYTES));
        wide.extend_from_slice(bytes);
        *bytes = wide;
    }
}

/// Moves a few bytes out of a large buffer, and gives that up.
fn return_buffer(bytes: &mut Vec<u8>) {
    if bytes.capacity() > ALLOWANCE_BYTES && bytes.len() <= ALLOWANCE_BYTES {
        let mut wide = std::mem::replace(bytes, bytes.to_vec());
        wide.clear();
        SPARES.with_borrow_mut(|spares| {
            if wide.capacity() == WORKING_BYTES && spares.len() < MAX_SPARES {
                spares.push(wide);
            }
        });
    }
}
