//! Splits the input of an import into lines, and parses them.

use std::io::{BufRead, Read};
use std::ops::Range;
use std::sync::Arc;

use super::line::{Line, MAX_LINE_BYTES, TransferStats, bad};
use super::load::Loader;
use super::pipeline::in_order;
use crate::format::outgoing::Outgoing;
use crate::{Error, Invalid, Result, Store};

/// The input is cut at the first line feed after each this much.
const BLOCK_BYTES: usize = 256 << 10;
const USUAL_LINE_BYTES: usize = 128;

/// Most lines are messages that refer to nothing but their destination, and so can be made ready on any thread.
struct Plain {
    name: Arc<str>,
    topic: bool,
    outgoing: Outgoing,
}

/// Each line that is not plain is given as its place in the block, to be parsed in its turn.
type Parsed = Vec<Result<Plain, Range<usize>>>;

pub(super) fn load(store: &Store, mut input: impl BufRead) -> Result<TransferStats> {
    let (mut loader, mut number, now_ms) = (Loader::new(store), 0, store.core().runtime.unix_ms());
    let blocks = std::iter::from_fn(|| read_block(&mut input).transpose());
    let parse_block = |block: Vec<u8>| (plain_lines(&block, now_ms), block);
    let loaded = in_order(blocks, parse_block, |(lines, block)| {
        lines.into_iter().try_for_each(|line| {
            number += 1;
            match line {
                Ok(Plain { name, topic, outgoing }) => loader.plain(&name, topic, outgoing),
                Err(range) => parse(&block[range])?.map_or(Ok(()), |line| loader.take(line)),
            }
        })
    });
    if loaded.is_ok() && number == 0 {
        return Err(Invalid::EmptyImport.into());
    }
    loaded.and_then(|()| loader.finish()).map_err(|error| match error {
        Error::Invalid(_) | Error::TooLarge { .. } => {
            Error::BadLine { line: number, cause: error.to_string().into() }
        }
        Error::BadLine { cause, .. } => Error::BadLine { line: number, cause },
        error => error,
    })
}

fn read_block(input: &mut impl BufRead) -> Result<Option<Vec<u8>>> {
    let mut block = Vec::with_capacity(2 * BLOCK_BYTES);
    if input.take(BLOCK_BYTES as u64).read_to_end(&mut block)? == BLOCK_BYTES {
        input.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut block)?;
    }
    Ok(Some(block).filter(|block| !block.is_empty()))
}

/// `None` for a blank line.
fn parse(bytes: &[u8]) -> Result<Option<Line<'_>>> {
    Error::check_length("the line", bytes.len(), MAX_LINE_BYTES)?;
    let text = str::from_utf8(bytes).map_err(|_| bad("it is not UTF-8; save the file in that encoding"))?;
    let text = text.trim_start_matches('\u{feff}').trim_ascii_end();
    let line = (!text.is_empty()).then(|| serde_json::from_str(text)).transpose();
    line.map_err(|error| {
        let advice =
            if error.is_syntax() { "; each line must be one JSON object, and end in LF or CRLF" } else { "" };
        // Its own count of lines starts again with each of ours.
        bad(error.to_string().replace(" at line 1 column ", " at column ") + advice)
    })
}

fn plain_lines(block: &[u8], now_ms: u64) -> Parsed {
    let (mut lines, mut start, mut name) =
        (Vec::with_capacity(BLOCK_BYTES / USUAL_LINE_BYTES), 0, Arc::<str>::from(""));
    let mut plain = |bytes: &[u8]| {
        let Ok(Some(Line::Message(line))) = parse(bytes) else { return None };
        let (found, topic) = line.destination().ok().filter(|_| line.is_plain())?;
        if *name != *found {
            name = found.into();
        }
        Some(Plain { name: name.clone(), topic, outgoing: Outgoing::new(line.into_message(now_ms).ok()?) })
    };
    while start < block.len() {
        let end = memchr::memchr(b'\n', &block[start..]).map_or(block.len(), |at| start + at + 1);
        lines.push(plain(&block[start..end]).ok_or(start..end));
        start = end;
    }
    lines
}
