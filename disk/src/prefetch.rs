//! Hints to the processor. A buffer that the disk or another thread used last is seldom in this
//! core's cache, and a miss under a lock holds up every writer.
#![allow(unsafe_code)]

use std::ops::Range;

use bytes::Bytes;

const CACHE_LINE_BYTES: usize = 64;
const MAX_AHEAD_BYTES: usize = 2048;

/// Starts to fetch memory that is soon to be written.
#[inline]
pub fn prefetch<T>(room: &[T]) {
    hint::<true, _>(room);
}

/// A part of `buffer`, for a reader who is likely to want as much again after it.
#[inline]
pub fn slice_ahead(buffer: &Bytes, part: Range<usize>) -> Bytes {
    hint::<false, _>(buffer.get(part.end..part.end + part.len().min(MAX_AHEAD_BYTES)).unwrap_or_default());
    buffer.slice(part)
}

#[inline]
fn hint<const WRITE: bool, T>(memory: &[T]) {
    for offset in (0..size_of_val(memory)).step_by(CACHE_LINE_BYTES) {
        let _line = memory.as_ptr().wrapping_byte_add(offset);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: these instructions change nothing that a program can see, and never fault.
        unsafe {
            use std::arch::asm;
            match WRITE {
                true => asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags)),
                false => asm!("prefetcht0 [{}]", in(reg) _line, options(nostack, readonly, preserves_flags)),
            }
        }
    }
}
